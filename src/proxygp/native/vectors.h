// What every kernel shares: vectors, in GCC/Clang extensions, and the form of a sample path.
#pragma once
#include <algorithm>
#include <cstring>
#include <vector>

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
// Independent vectors in flight, enough to hide the latency of the activation.
constexpr int TILE = 4;
#define UNROLL _Pragma("GCC unroll 16")
#define INLINE static inline __attribute__((always_inline))

typedef float Vec __attribute__((vector_size(4 * LANES)));
// Standard containers drop a typedef's alignment, and keep a struct's.
struct Slot { Vec v; };

INLINE Vec splat(float value) { return value - Vec{}; }

INLINE Vec load(const float* from, int count = LANES) {
    Vec v{};
    if (count == LANES) std::memcpy(&v, from, sizeof v);
    else std::memcpy(&v, from, count * sizeof(float));
    return v;
}

INLINE void store(float* to, Vec v, int count) {
    if (count == LANES) std::memcpy(to, &v, sizeof v);
    else std::memcpy(to, &v, count * sizeof(float));
}

INLINE double total(Vec v) {
    double sum = 0;
    for (int i = 0; i < LANES; i++) sum += v[i];
    return sum;
}

// The same in float32, for inner loops.
INLINE float lane_sum(Vec v) {
    typedef float Four __attribute__((vector_size(16)));
    Four sum = {v[0], v[1], v[2], v[3]};
    UNROLL for (int i = 4; i < LANES; i += 4) sum += Four{v[i], v[i + 1], v[i + 2], v[i + 3]};
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// Taylor series of the half angle, after removing whole turns.
INLINE void sin_cos(Vec angle, Vec& sine, Vec& cosine) {
    constexpr float ROUND = 12582912.f;  // adding 1.5 × 2²³ drops a float's fraction
    Vec turns = (angle * 0.15915494f + ROUND) - ROUND;
    Vec a = (angle - turns * 6.28125f - turns * 1.9353072e-3f) * 0.5f, t = a * a;
    Vec s = splat(1), c = splat(1);
    UNROLL for (int k = 12; k > 0; k -= 2) {
        s = 1 - s * t * (1.f / (k * (k + 1)));
        c = 1 - c * t * (1.f / (k * (k - 1)));
    }
    s *= a;
    sine = 2 * s * c, cosine = c * c - s * s;
}

// Points travel in blocks of TILE vectors for each coordinate.
typedef Vec Block[TILE];
// Sets out[output][n] to one path's value at x[input][n], for each n below `vectors`.
typedef void (*PathFunction)(const void* context, int path, const Block* x, Block* out, int vectors);
