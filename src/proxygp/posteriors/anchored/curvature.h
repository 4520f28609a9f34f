// Solves with a damped Gauss–Newton matrix λI + JᵀJ. descent.py has the plain form of this.
// Matrices are stored as panels of PANEL columns, [panels][rows], so that every loop is contiguous.
#pragma once
#include <cmath>

#include "shallow.h"

INLINE long panels_of(long columns) { return (columns + PANEL - 1) / PANEL; }
INLINE float* floats(Block* blocks) { return reinterpret_cast<float*>(blocks); }
INLINE const float* floats(const Block* blocks) { return reinterpret_cast<const float*>(blocks); }

// out[r] += sign × Σ_k a[k][column + r] b[k], for four rows r.
static void add_outer(const Block* a, int column, const Block* b, long count, float sign, Block* out) {
    for (int half = 0; half < TILE; half += 2) {
        Vec sum[4][2] = {};
        for (long k = 0; k < count; k++)
            UNROLL for (int r = 0; r < 4; r++) {
                const float value = floats(a + k)[column + r];
                UNROLL for (int n = 0; n < 2; n++) sum[r][n] += value * b[k][half + n];
            }
        UNROLL for (int r = 0; r < 4; r++)
            UNROLL for (int n = 0; n < 2; n++) out[r][half + n] += sign * sum[r][n];
    }
}

// out += sign × Σ_k shares[k] a[k].
INLINE void add_combination(const float* shares, const Block* a, long count, float sign, Vec* out) {
    Block sum = {};
    for (long k = 0; k < count; k++) UNROLL for (int n = 0; n < TILE; n++) sum[n] += shares[k] * a[k][n];
    UNROLL for (int n = 0; n < TILE; n++) out[n] += sign * sum[n];
}

INLINE Vec lane_products(const Block a, const Block b) {
    return (a[0] * b[0] + a[1] * b[1]) + (a[2] * b[2] + a[3] * b[3]);
}

class Curvature {
    Blocks jacobian_memory, transposed_memory, factor_memory, spare_memory;
    Block *jacobian, *factor;  // Jᵀ, and the upper Cholesky factor U
    std::vector<float> reciprocals;  // of U's diagonal
    long size, rows, order, panels;  // `order` is that of U: `rows` in the dual form, else `size`
    bool dual;
    float damping;

    Block* column(long panel) const { return factor + panel * panels * PANEL; }
    float& entry(long i, long j) const { return floats(column(j / PANEL) + i)[j % PANEL]; }

    // The upper triangle of MᵀM, for M of `height` rows.
    void gram(const Block* m, long height) {
        constexpr long CACHED = 12288 / sizeof(Block);
        for (long j = 0; j < panels; j++) std::memset(column(j), 0, (j + 1) * PANEL * sizeof(Block));
        for (long k = 0; k < height; k += CACHED)
            for (long j = 0; j < panels; j++)
                for (long i = 0; i < std::min(order, (j + 1) * PANEL); i += 4)
                    add_outer(m + i / PANEL * height + k, i % PANEL, m + j * height + k,
                              std::min(CACHED, height - k), 1, column(j) + i);
    }

    bool cholesky() {
        reciprocals.resize(order);
        for (long first = 0; first < order; first += 4) {
            const long own = first / PANEL;
            for (long j = own; j < panels; j++)
                add_outer(column(own), first % PANEL, column(j), first, -1, column(j) + first);
            for (long i = first; i < std::min(order, first + 4); i++) {
                for (long k = first; k < i; k++) {
                    const float share = entry(k, i);
                    for (long j = own; j < panels; j++)
                        UNROLL for (int n = 0; n < TILE; n++) column(j)[i][n] -= share * column(j)[k][n];
                }
                const float pivot = entry(i, i) + damping;
                if (!(pivot > 0 && std::isfinite(pivot))) return false;
                const float reciprocal = reciprocals[i] = 1 / std::sqrt(pivot);
                for (long j = own; j < panels; j++)
                    UNROLL for (int n = 0; n < TILE; n++) column(j)[i][n] *= reciprocal;
                // The diagonal lives in `reciprocals`, which lets the solves use whole vectors.
                for (long j = own * PANEL; j <= i; j++) entry(i, j) = 0;
            }
        }
        return true;
    }

    // v ← (UᵀU)⁻¹ v
    void solve(Block* v) const {
        float* values = floats(v);
        for (long j = 0; j < panels; j++) {
            add_combination(values, column(j), j * PANEL, -1, v[j]);
            for (long i = j * PANEL; i < std::min(order, (j + 1) * PANEL); i++) {
                const float value = values[i] * reciprocals[i];
                UNROLL for (int n = 0; n < TILE; n++) v[j][n] -= value * column(j)[i][n];
            }
            for (long i = j * PANEL; i < std::min(order, (j + 1) * PANEL); i++) values[i] *= reciprocals[i];
        }
        for (long j = panels - 1; j >= 0; j--)
            for (long i = std::min(order, (j + 1) * PANEL) - 1; i >= 0; i--) {
                values[i] -= lane_sum(lane_products(column(j)[i], v[j]));
                if (i >= j * PANEL) values[i] *= reciprocals[i];
            }
    }

public:
    // Where to write Jᵀ, as [⌈rows / PANEL⌉][size], with zeros beyond `rows`.
    Block* start(long size_, long rows_, bool dual_) {
        size = size_, rows = rows_, dual = dual_;
        order = dual ? rows : size, panels = panels_of(order);
        factor = factor_memory.get(panels * panels * PANEL);
        return jacobian = jacobian_memory.get(panels_of(rows) * size);
    }

    // `damping_of` maps the trace of JᵀJ to λ. False if rounding or overflow spoils the matrix.
    template <class Function>
    bool factorise(Function damping_of) {
        if (dual) {
            gram(jacobian, size);
        } else {
            Block* transposed = transposed_memory.get(panels * rows);
            for (long j = 0; j < panels; j++)
                for (long i = 0; i < rows; i++) {
                    const float* from = floats(jacobian + i / PANEL * size + j * PANEL) + i % PANEL;
                    float* to = floats(transposed + j * rows + i);
                    for (long p = 0; p < PANEL; p++) to[p] = j * PANEL + p < size ? from[p * PANEL] : 0;
                }
            gram(transposed, rows);
        }
        double trace = 0;
        for (long i = 0; i < order; i++) trace += entry(i, i);
        damping = damping_of(trace);
        return cholesky();
    }

    // v ← (λI + JᵀJ)⁻¹ v. The dual form is (v − Jᵀ(λI + JJᵀ)⁻¹Jv) / λ.
    void divide(Block* v) {
        if (!dual) return solve(v);
        Block* image = spare_memory.get(panels);
        std::memset(image, 0, panels * sizeof(Block));
        for (long j = 0; j < panels; j++) add_combination(floats(v), jacobian + j * size, size, 1, image[j]);
        solve(image);
        const float reciprocal = 1 / damping;
        for (long p = 0; p < size; p++) {
            Vec sum{};
            for (long j = 0; j < panels; j++) sum += lane_products(jacobian[j * size + p], image[j]);
            floats(v)[p] = (floats(v)[p] - lane_sum(sum)) * reciprocal;
        }
    }
};
