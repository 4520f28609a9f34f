// A network's layers on blocks of points. batch.py describes the architecture in these structs.
#pragma once
#include "maths.h"

constexpr int PANEL = TILE * LANES;  // the points in a block
extern "C" int block_size() { return PANEL; }
extern "C" int lanes() { return LANES; }

enum Activation { ERF, RECTIFIED, COSINE, TANH, SILU };

// One unit of a term. Each of its layers has W[width][columns], then either b[width], or Matérn's
// G[width][normals], or neither. A term's last factor is followed by V[heads][width].
struct Factor {
    int activation, depth, residual, has_bias, normals, ends_term, inputs;
    float slope;
    const int* dims;  // null where it reads every input in order
};

struct Network {
    const Factor* factors;
    int factor_count, inputs, width, heads, has_bias, size;
};

// Memory for `count` blocks, kept from call to call.
class Blocks {
    std::vector<Slot> slots;

public:
    Block* get(long count) {
        if (long(slots.size()) < count * TILE) slots.resize(count * TILE);
        return reinterpret_cast<Block*>(slots.data());
    }
};

template <int N, int ROWS>
INLINE void dense_rows(const float* w, const float* bias, int columns, const Block* x, Block* out,
                       bool add) {
    Vec sum[ROWS][N];
    UNROLL for (int r = 0; r < ROWS; r++) {
        const Vec start = splat(bias ? bias[r] : 0.f);
        UNROLL for (int n = 0; n < N; n++) sum[r][n] = start;
    }
    for (int c = 0; c < columns; c++) {
        Vec weight[ROWS];
        UNROLL for (int r = 0; r < ROWS; r++) weight[r] = splat(w[long(r) * columns + c]);
        UNROLL for (int n = 0; n < N; n++) {
            UNROLL for (int r = 0; r < ROWS; r++) sum[r][n] += weight[r] * x[c][n];
        }
    }
    if (add) {
        UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int n = 0; n < N; n++) sum[r][n] += out[r][n];
    }
    UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int n = 0; n < N; n++) out[r][n] = sum[r][n];
}

// Sets `out` to W x + bias, or adds that to it, on the first N vectors of each block.
template <int N>
static void dense(const float* w, const float* bias, int rows, int columns, const Block* x,
                  Block* out, bool add = false) {
    constexpr int ROWS = N > 2 ? 3 : 6;  // as many sums as AVX2 has registers for
    long r = 0;
    for (; r + ROWS <= rows; r += ROWS)
        dense_rows<N, ROWS>(w + r * columns, bias ? bias + r : bias, columns, x, out + r, add);
    for (; r < rows; r++)
        dense_rows<N, 1>(w + r * columns, bias ? bias + r : bias, columns, x, out + r, add);
}

template <Activation KIND>
INLINE Vec activation(Vec z, float leak, Vec* slope) {
    if (KIND == ERF) return vec::erf(z, slope);
    if (KIND == COSINE) return vec::cos_plus_sin(z, slope);
    if (KIND == RECTIFIED) {
        if (slope) *slope = z > 0 ? splat(1) : splat(leak);
        return vec::max(z, z * leak);
    }
    const Vec s = KIND == TANH ? vec::tanh(z) : vec::sigmoid(z);
    if (slope) *slope = KIND == TANH ? 1 - s * s : s + z * s * (1 - s);
    return KIND == TANH ? s : z * s;
}

// The factor on a Matérn unit's pre-activation.
INLINE float stretch(const float* normals, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += normals[i] * normals[i];
    return __builtin_sqrtf(count / std::max(sum, count * 1e-10f));
}

template <int N, bool SLOPES, Activation KIND>
static void activate_as(const Factor& factor, const float* end, int width, const Block* z, Block* out,
                        Block* slopes) {
    const float leak = factor.slope;
    const int normals = KIND == COSINE ? factor.normals : 0;
    for (int h = 0; h < width; h++) {
        const float scale = normals ? stretch(end - long(width - h) * normals, normals) : 1;
        Vec value[N], slope[N];
        UNROLL for (int n = 0; n < N; n++)
            value[n] = activation<KIND>(scale * z[h][n], leak, SLOPES ? slope + n : nullptr);
        UNROLL for (int n = 0; n < N; n++) {
            out[h][n] = value[n];
            if (SLOPES) slopes[h][n] = scale * slope[n];
        }
    }
}

// `end` is where the weights of the layer that gave `z` end.
template <int N, bool SLOPES = false>
static void activate(const Factor& factor, const float* end, int width, const Block* z, Block* out,
                     Block* slopes = nullptr) {
    constexpr decltype(&activate_as<N, SLOPES, ERF>) kinds[] = {
        activate_as<N, SLOPES, ERF>, activate_as<N, SLOPES, RECTIFIED>,
        activate_as<N, SLOPES, COSINE>, activate_as<N, SLOPES, TANH>, activate_as<N, SLOPES, SILU>};
    kinds[factor.activation](factor, end, width, z, out, slopes);
}

template <int N>
static void multiply(Block* product, const Block* factor, int width) {
    for (int h = 0; h < width; h++) UNROLL for (int n = 0; n < N; n++) product[h][n] *= factor[h][n];
}

// The inputs that a factor reads, copied to `spare` unless they are all of `x`.
INLINE const Block* inputs_of(const Factor& factor, const Block* x, Block* spare) {
    if (!factor.dims) return x;
    for (int d = 0; d < factor.inputs; d++) std::memcpy(spare[d], x[factor.dims[d]], sizeof(Block));
    return spare;
}

// Applies the layer whose weights start at `w`, and returns where they end.
template <int N>
INLINE const float* layer(const Factor& factor, const float* w, int width, int columns,
                          const Block* x, Block* z, bool add = false) {
    const float* end = w + long(width) * columns;
    dense<N>(w, factor.has_bias ? end : nullptr, width, columns, x, z, add);
    return end + long(factor.has_bias + factor.normals) * width;
}
