// The hot loops of networks with one hidden layer, in GCC/Clang vector extensions.
// Built on first use by native.py, which defines INPUTS and RECTIFIED (0 for ERF).
// A network's weights are laid out as W[width][INPUTS], b[width], v[width] and an optional bias.
#include "vectors.h"

struct Shape {
    int outputs, members, width, has_bias, threads;
    float slope;
    long size() const { return long(width) * (INPUTS + 2) + has_bias; }
};

// erf(z) ≈ z P(z²) / Q(z²): a minimax fit on |z| ≤ 3.3, within 6e-6 everywhere.
constexpr float P0 = 1.12837045f, P1 = 1.55050124e-1f, P2 = 4.31257406e-2f, P3 = 7.43536792e-4f;
constexpr float Q1 = 4.70733343e-1f, Q2 = 9.50595666e-2f, Q3 = 9.24711428e-3f;
// Compilers emit single min and max instructions only for bounds that they cannot see.
static volatile float erf_limit = 3.3f;

struct Activation {
    Vec low, high, slope;
    explicit Activation(const Shape& shape)
        : low(splat(-erf_limit)), high(splat(erf_limit)), slope(splat(shape.slope)) {}

    __attribute__((always_inline)) Vec operator()(Vec z, Vec* derivative = nullptr) const {
#if RECTIFIED
        if (derivative) *derivative = z > 0 ? splat(1) : slope;
        Vec leak = z * slope;
        return leak > z ? leak : z;
#else
        Vec c = high < z ? high : z;
        c = low > c ? low : c;
        Vec t = c * c;
        Vec p = ((P3 * t + P2) * t + P1) * t + P0, q = ((Q3 * t + Q2) * t + Q1) * t + 1;
        if (!derivative) return c * p / q;
        Vec inverse = 1 / q, ratio = p * inverse;
        Vec dp = (6 * P3 * t + 4 * P2) * t + 2 * P1, dq = (6 * Q3 * t + 4 * Q2) * t + 2 * Q1;
        *derivative = c == z ? ratio + t * (dp - ratio * dq) * inverse : Vec{};
        return c * ratio;
#endif
    }
};

// Adds one network's output at N vectors of points to `out`. With KEEP, also records each
// hidden unit's activation and derivative.
template <int N, bool KEEP>
INLINE void forward(const Shape& shape, const Activation& activation, const float* w,
                    const Block* x, Vec* out, Slot* kept = nullptr) {
    const float *b = w + long(shape.width) * INPUTS, *v = b + shape.width;
    Vec sum[N];
    UNROLL for (int n = 0; n < N; n++) sum[n] = out[n] + (shape.has_bias ? v[shape.width] : 0.f);
    for (int h = 0; h < shape.width; h++, w += INPUTS) {
        Vec z[N];
        UNROLL for (int n = 0; n < N; n++) z[n] = splat(b[h]);
        UNROLL for (int d = 0; d < INPUTS; d++) {
            UNROLL for (int n = 0; n < N; n++) z[n] += w[d] * x[d][n];
        }
        UNROLL for (int n = 0; n < N; n++) {
            Vec phi = activation(z[n], KEEP ? &kept[(2 * h + 1) * N + n].v : nullptr);
            if (KEEP) kept[2 * h * N + n].v = phi;
            sum[n] += v[h] * phi;
        }
    }
    UNROLL for (int n = 0; n < N; n++) out[n] = sum[n];
}

// For each network, Σ mask (f(x) − y)² and its gradient. `x` is [blocks][INPUTS][64]; `y` and
// `mask` are [outputs][members][blocks × 64].
extern "C" void squared_error(const Shape* shape_, const float* weights, const float* x,
                              const float* y, const float* mask, long blocks, double* errors,
                              float* gradients) {
    const Shape shape = *shape_;
    const long size = shape.size(), rows = blocks * 64, width = shape.width;
#pragma omp parallel for num_threads(shape.threads) schedule(static)
    for (int net = 0; net < shape.outputs * shape.members; net++) {
        const Activation activation(shape);
        const float *w = weights + net * size, *v = w + width * (INPUTS + 1);
        std::vector<Slot> sums(size + 1), kept(2 * width * TILE);
        Slot *dw = sums.data(), *db = dw + width * INPUTS, *dv = db + width;
        double error = 0;
        for (long row = 0; row < rows; row += TILE * LANES) {
            Vec points[INPUTS][TILE], residual[TILE] = {}, squares{};
            const float* block = x + row / 64 * 64 * INPUTS + row % 64;
            for (int d = 0; d < INPUTS; d++)
                UNROLL for (int n = 0; n < TILE; n++) points[d][n] = load(block + d * 64 + n * LANES);
            forward<TILE, true>(shape, activation, w, points, residual, kept.data());
            UNROLL for (int n = 0; n < TILE; n++) {
                Vec miss = residual[n] - load(y + net * rows + row + n * LANES);
                residual[n] = miss * load(mask + net * rows + row + n * LANES);
                squares += residual[n] * miss;
                dv[width].v += residual[n];
            }
            error += total(squares);
            for (long h = 0; h < width; h++) {
                Vec delta[TILE], sum_v = dv[h].v, sum_b = db[h].v;
                UNROLL for (int n = 0; n < TILE; n++) {
                    sum_v += residual[n] * kept[2 * h * TILE + n].v;
                    sum_b += delta[n] = residual[n] * kept[(2 * h + 1) * TILE + n].v;
                }
                dv[h].v = sum_v, db[h].v = sum_b;
                UNROLL for (int d = 0; d < INPUTS; d++) {
                    Vec sum = dw[h * INPUTS + d].v;
                    UNROLL for (int n = 0; n < TILE; n++) sum += delta[n] * points[d][n];
                    dw[h * INPUTS + d].v = sum;
                }
            }
        }
        errors[net] = error;
        float* gradient = gradients + net * size;
        for (long p = 0; p < size; p++) {
            float sum = 0;
            for (int i = 0; i < LANES; i++) sum += sums[p].v[i];
            gradient[p] = 2 * sum;
        }
        for (long h = 0; h < width; h++) {
            for (int d = 0; d < INPUTS; d++) gradient[h * INPUTS + d] *= v[h];
            gradient[width * INPUTS + h] *= v[h];
        }
    }
}

// Each path is a weighted sum of the members; `mixing` is [outputs][count][members].
struct Paths {
    Shape shape;
    int count;
    const float *weights, *mixing;
};

template <int N>
static void mix(const Paths& paths, int path, const Block* x, Block* out) {
    const Shape& shape = paths.shape;
    const Activation activation(shape);
    for (int d = 0; d < shape.outputs; d++) {
        for (int n = 0; n < N; n++) out[d][n] = Vec{};
        for (int m = 0; m < shape.members; m++) {
            const float share = paths.mixing[(d * paths.count + path) * shape.members + m];
            if (share == 0) continue;
            Vec value[N] = {};
            const float* w = paths.weights + (d * shape.members + m) * shape.size();
            forward<N, false>(shape, activation, w, x, value);
            for (int n = 0; n < N; n++) out[d][n] += share * value[n];
        }
    }
}

extern "C" void evaluate(const void* context, int path, const Block* x, Block* out, int vectors) {
    constexpr decltype(&mix<1>) variants[TILE] = {mix<1>, mix<2>, mix<3>, mix<4>};
    variants[vectors - 1](*static_cast<const Paths*>(context), path, x, out);
}
