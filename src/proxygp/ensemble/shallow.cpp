// The hot loops of networks with one hidden layer, in GCC/Clang vector extensions.
// Built on first use by native.py, which defines INPUTS and RECTIFIED (0 for ERF).
// A network's weights are laid out as W[width][INPUTS], b[width], v[width] and an optional bias.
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

struct Shape {
    int outputs, members, width, has_bias, threads;
    float slope;
    long size() const { return long(width) * (INPUTS + 2) + has_bias; }
};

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
                    const Vec (*x)[N], Vec* out, Slot* kept = nullptr) {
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

// For each network, Σ mask (f(x) − y)² and its gradient. `x` is [blocks][INPUTS][64]; `y` is
// [outputs][members][blocks × 64] and `mask` is [members][blocks × 64].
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
                residual[n] = miss * load(mask + net % shape.members * rows + row + n * LANES);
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

struct Rollout {
    const float *weights, *input_mean, *input_scale, *output_mean, *output_scale, *start, *actions;
    const int* angles;
    float* states;
    int angle_count, horizon, trajectories, sampled;
};

// Follows `count` trajectories from `first` on, through the mean of a range of members.
template <int N>
static void follow(const Shape& shape, const Rollout& job, int first, int count, int member,
                   int members) {
    const Activation activation(shape);
    const int dims = shape.outputs, controls = INPUTS - dims - job.angle_count;
    const long stride = job.trajectories;
    Vec state[INPUTS][N], x[INPUTS][N];
    for (int d = 0; d < dims; d++)
        for (int n = 0; n < N; n++) state[d][n] = splat(job.start[d]);
    for (int t = 0; t < job.horizon; t++) {
        for (int n = 0; n < N; n++) {
            const int at = first + n * LANES, lanes = std::min(LANES, count - n * LANES);
            for (int d = 0; d < dims; d++) x[d][n] = state[d][n];
            for (int a = 0; a < controls; a++)
                x[dims + a][n] = load(job.actions + (t * controls + a) * stride + at, lanes);
            for (int k = 0; k < job.angle_count; k++)
                sin_cos(state[job.angles[k]][n], x[job.angles[k]][n], x[dims + controls + k][n]);
            for (int d = 0; d < INPUTS; d++)
                x[d][n] = (x[d][n] - job.input_mean[d]) * (1 / job.input_scale[d]);
        }
        for (int d = 0; d < dims; d++) {
            Vec change[N] = {};
            for (int m = member; m < member + members; m++) {
                const float* w = job.weights + (d * shape.members + m) * shape.size();
                forward<N, false>(shape, activation, w, x, change);
            }
            for (int n = 0; n < N; n++) {
                state[d][n] += change[n] * (job.output_scale[d] / members) + job.output_mean[d];
                store(job.states + ((t + 1) * dims + d) * stride + first + n * LANES, state[d][n],
                      std::min(LANES, count - n * LANES));
            }
        }
    }
}

// `actions` is [horizon][controls][trajectories]; fills states[1..horizon][dims][trajectories].
// When sampled, member m carries the m-th run of ⌈trajectories / members⌉ trajectories.
extern "C" void rollout(const Shape* shape, const Rollout* job) {
    const int groups = job->sampled ? shape->members : 1, block = TILE * LANES;
    const int share = (job->trajectories + groups - 1) / groups;
    const int blocks = (share + block - 1) / block;
    constexpr decltype(&follow<1>) variants[TILE] = {follow<1>, follow<2>, follow<3>, follow<4>};
#pragma omp parallel for num_threads(shape->threads) schedule(dynamic)
    for (int task = 0; task < groups * blocks; task++) {
        const int group = task % groups, first = group * share + task / groups * block;
        const int count = std::min({first + block, (group + 1) * share, job->trajectories}) - first;
        if (count > 0)
            variants[(count - 1) / LANES](*shape, *job, first, count, group, shape->members / groups);
    }
}
