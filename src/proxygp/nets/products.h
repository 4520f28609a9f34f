// Products of small row-major matrices.
#pragma once
#include "vectors.h"

struct Matrix {
    const float* data;
    long row, column;  // strides
};

// c[ROWS][VECTORS] = start + a b, held in registers.
template <int ROWS, int VECTORS>
INLINE void tile(Matrix a, const float* b, const float* start, float* c, int inner, int width) {
    Vec sum[ROWS][VECTORS];
    UNROLL for (int r = 0; r < ROWS; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) sum[r][v] = start ? load(start + v * LANES) : Vec{};
    for (int k = 0; k < inner; k++, a.data += a.column, b += width) {
        Vec row[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) row[v] = load(b + v * LANES);
        UNROLL for (int r = 0; r < ROWS; r++) {
            const Vec entry = splat(a.data[r * a.row]);
            UNROLL for (int v = 0; v < VECTORS; v++) sum[r][v] += entry * row[v];
        }
    }
    UNROLL for (int r = 0; r < ROWS; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) store(c + r * width + v * LANES, sum[r][v], LANES);
}

template <int VECTORS>
INLINE void strip(Matrix a, const float* b, const float* start, float* c, int rows, int inner, int width) {
    int r = 0;
    const auto from = [&] { return Matrix{a.data + r * a.row, a.row, a.column}; };
    for (; r + 6 <= rows; r += 6) tile<6, VECTORS>(from(), b, start, c + r * width, inner, width);
    for (; r + 4 <= rows; r += 4) tile<4, VECTORS>(from(), b, start, c + r * width, inner, width);
    for (; r + 2 <= rows; r += 2) tile<2, VECTORS>(from(), b, start, c + r * width, inner, width);
    if (r < rows) tile<1, VECTORS>(from(), b, start, c + r * width, inner, width);
}

// c[rows][width] = bias + a[rows][inner] b[inner][width]. The width is a multiple of LANES.
static void multiply(Matrix a, const float* b, const float* bias, float* c, int rows, int inner, int width) {
    int at = 0;
    for (; at + 2 * LANES <= width; at += 2 * LANES)
        strip<2>(a, b + at, bias ? bias + at : nullptr, c + at, rows, inner, width);
    if (at < width) strip<1>(a, b + at, bias ? bias + at : nullptr, c + at, rows, inner, width);
}

// c[rows][count] = bias + a[rows][width] b[count][width]ᵀ, for counts too small to fill a vector.
static void project(const float* a, const float* b, const float* bias, float* c, int rows, int count, int width) {
    for (int r = 0; r < rows; r += 4)
        for (int o = 0; o < count; o++) {
            Vec sum[4] = {};
            for (int at = 0; at < width; at += LANES) {
                const Vec weight = load(b + o * width + at);
                UNROLL for (int i = 0; i < 4; i++)
                    sum[i] += weight * load(a + std::min(r + i, rows - 1) * width + at);
            }
            UNROLL for (int i = 0; i < 4; i++)
                if (r + i < rows) c[(r + i) * count + o] = lane_sum(sum[i]) + (bias ? bias[o] : 0);
        }
}
