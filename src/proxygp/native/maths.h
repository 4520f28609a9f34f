// Elementary functions of vectors, accurate to about float32's rounding unless they say otherwise.
#pragma once
#include "vectors.h"

namespace vec {

typedef unsigned Bits __attribute__((vector_size(4 * LANES)));
constexpr float PI = 3.14159265f;
constexpr float ROUND = 12582912.f;  // adding 1.5 × 2²³ leaves a float's integer part in its low bits

// min and max keep a NaN in `x`. Left to themselves, compilers spend several instructions on each.
#if defined(__AVX__)
INLINE Vec min(Vec x, Vec bound) { asm("vminps %1, %2, %0" : "=v"(x) : "v"(x), "v"(bound)); return x; }
INLINE Vec max(Vec x, Vec bound) { asm("vmaxps %1, %2, %0" : "=v"(x) : "v"(x), "v"(bound)); return x; }
INLINE Vec sqrt(Vec x) { asm("vsqrtps %1, %0" : "=v"(x) : "v"(x)); return x; }
#else
INLINE Vec min(Vec x, Vec bound) { return bound < x ? bound : x; }
INLINE Vec max(Vec x, Vec bound) { return bound > x ? bound : x; }
INLINE Vec sqrt(Vec x) {
    for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
}
#endif
INLINE Vec min(Vec x, float bound) { return min(x, splat(bound)); }
INLINE Vec max(Vec x, float bound) { return max(x, splat(bound)); }
INLINE Vec clamp(Vec x, float low, float high) { return max(min(x, high), low); }

// c₀ + c₁t + c₂t² + …
INLINE Vec polynomial(Vec, float last) { return splat(last); }
template <class... Rest>
INLINE Vec polynomial(Vec t, float first, Rest... rest) { return first + t * polynomial(t, rest...); }

// For x from −87 to 88.
INLINE Vec exp_in_range(Vec x) {
    const Vec shifted = x * 1.44269504f + ROUND, k = shifted - ROUND;
    const Vec r = x - k * 0.693359375f + k * 2.12194440e-4f;
    const Vec power = Vec((Bits(shifted) + 127) << 23);
    return power * polynomial(r, 1, 1, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f);
}

INLINE Vec exp(Vec x) { return exp_in_range(clamp(x, -87, 88)); }

// The bounds keep its products clear of denormal numbers, which are slow.
INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp_in_range(clamp(-x, -30, 30))); }

INLINE Vec tanh(Vec x) { return 2 * sigmoid(2 * x) - 1; }

// z P(z²) / Q(z²): a minimax fit on |z| ≤ 3.3, within 6e-6 everywhere. `slope` is the fit's own.
INLINE Vec erf(Vec z, Vec* slope = nullptr) {
    constexpr float P0 = 1.12837045f, P1 = 1.55050124e-1f, P2 = 4.31257406e-2f, P3 = 7.43536792e-4f;
    constexpr float Q1 = 4.70733343e-1f, Q2 = 9.50595666e-2f, Q3 = 9.24711428e-3f;
    const Vec c = clamp(z, -3.3f, 3.3f), t = c * c;
    const Vec p = polynomial(t, P0, P1, P2, P3), q = polynomial(t, 1, Q1, Q2, Q3);
    if (!slope) return c * p / q;
    const Vec inverse = 1 / q, ratio = p * inverse;
    const Vec dp = polynomial(t, 2 * P1, 4 * P2, 6 * P3), dq = polynomial(t, 2 * Q1, 4 * Q2, 6 * Q3);
    *slope = c == z ? ratio + t * (dp - ratio * dq) * inverse : Vec{};
    return c * ratio;
}

// cos z + sin z = √2 sin(z + π/4), by its Taylor series after removing half turns.
INLINE Vec cos_plus_sin(Vec z, Vec* slope = nullptr) {
    constexpr float R = 1.41421356f;
    const Vec shifted = (z * (1 / PI) + 0.25f) + ROUND, k = shifted - ROUND;
    const Vec r = z - k * 3.140625f + (PI / 4 - k * 9.67653590e-4f), t = min(r * r, 4);
    const Bits sign = Bits(shifted) << 31;
    if (slope) {
        const Vec c = polynomial(t, R, -R / 2, R / 24, -R / 720, R / 40320, -R / 3628800);
        *slope = Vec(Bits(c) ^ sign);
    }
    const Vec s = polynomial(t, R, -R / 6, R / 120, -R / 5040, R / 362880, -R / 39916800);
    return Vec(Bits(r * s) ^ sign);
}

}  // namespace vec
