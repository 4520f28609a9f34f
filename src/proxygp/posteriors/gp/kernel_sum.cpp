// A GP's sample paths: a prior network plus a weighted sum of kernel functions at some centres.
// Built on first use by paths.py, which defines INPUTS, each atom's kind in KINDS, and in TERMS
// the atoms of each term as bits. Lanes hold centres here, and TILE points are in flight.
#include <cmath>
#include <iterator>
#include <limits>

#include "vectors.h"
#if defined(__SSE2__)
#include <immintrin.h>
#endif

enum Kind { ERF, RECTIFIED, SQUARED_EXPONENTIAL, MATERN_1, MATERN_3, MATERN_5 };
constexpr Kind kinds[] = {KINDS};
constexpr unsigned long terms[] = {TERMS};
constexpr int ATOMS = std::size(kinds), TERM_COUNT = std::size(terms);
// An atom sees a point as its scaled inputs, then a scaled 1 for the bias, then an amplitude.
constexpr int BIAS = INPUTS, AMPLITUDE = INPUTS + 1, FEATURES = INPUTS + 2;

// One output. The arrays hold doubles if `precise`, and otherwise floats.
struct Sum {
    const void* scales;     // [ATOMS][INPUTS + 1]
    const void* curves;     // [ATOMS][2 + terms of the polynomial], as in `Lanes::kernel`
    const void* variances;  // [TERM_COUNT]
    const void* centres;    // [ATOMS][FEATURES][count]
    const void* weights;    // [paths][count]
    const void* constants;  // [paths]
    int count, precise;
};

struct Paths {
    PathFunction network;  // null for the mean
    const void* context;
    const Sum* sums;
    int outputs;
};

typedef double Doubles __attribute__((vector_size(sizeof(Vec))));

template <class V>
INLINE V root(V v) {
    constexpr bool wide = sizeof v[0] == 8;
#if defined(__AVX512F__)
    return wide ? V(_mm512_sqrt_pd(__m512d(v))) : V(_mm512_sqrt_ps(__m512(v)));
#elif defined(__AVX__)
    return wide ? V(_mm256_sqrt_pd(__m256d(v))) : V(_mm256_sqrt_ps(__m256(v)));
#elif defined(__SSE2__)
    return wide ? V(_mm_sqrt_pd(__m128d(v))) : V(_mm_sqrt_ps(__m128(v)));
#else
    for (int i = 0; i < LANES / (1 + wide); i++) v[i] = std::sqrt(v[i]);
    return v;
#endif
}

template <class Real, class V, int DEGREE>
struct Lanes {
    using Bits = decltype(V{} < V{});
    static constexpr int WIDTH = sizeof(V) / sizeof(Real);

    INLINE V read(const Real* from) {
        V v;
        std::memcpy(&v, from, sizeof v);
        return v;
    }

    INLINE Bits sign(V v) { return Bits(v) & Bits(-V{}); }
    INLINE V size(V v) { return V(Bits(v) & ~Bits(-V{})); }

    // exp(−r) = 2ⁿ exp(f), where adding ROUND leaves n in the lowest bits.
    INLINE V decay(V r) {
        constexpr int FRACTION = std::numeric_limits<Real>::digits - 1;
        constexpr Real ROUND = 1.5 * (1LL << FRACTION), LN2 = 0.6931471805599453;
        const V shifted = ROUND - r * (1 / LN2), f = (ROUND - shifted) * LN2 - r;
        constexpr int ORDER = DEGREE < 10 ? 6 : 10;
        Real coefficient = 1;
        UNROLL for (int k = 2; k <= ORDER; k++) coefficient /= k;
        V series = coefficient - V{};
        UNROLL for (int k = ORDER; k > 0; k--) series = series * f + (coefficient *= k);
        return V(Bits(series) + (Bits(shifted) << FRACTION));
    }

    // From the features' inner product or, for a stationary kind, their squared distance.
    INLINE V kernel(Kind kind, V z, const Real* curve) {
        // The bounds keep products clear of denormal numbers, which are slow.
        if (kind == SQUARED_EXPONENTIAL) return decay(30 < z ? 30 - V{} : z);
        if (kind > SQUARED_EXPONENTIAL) {
            z = 900 < z ? 900 - V{} : z;
            const V r = root(z), e = decay(r);
            return kind == MATERN_1 ? e : e * (kind == MATERN_3 ? 1 + r : 1 + r + z * Real(1. / 3));
        }
        // Both arc kernels are simple but for √t times a smooth function of t = 1 − |z|.
        const V t = size(1 - size(z));
        V smooth = curve[2 + DEGREE] - V{};
        UNROLL for (int k = DEGREE - 1; k >= 0; k--) smooth = smooth * t + curve[2 + k];
        if (kind == ERF) return V(Bits(1 - root(t) * smooth) ^ sign(z));
        return curve[0] * z + curve[1] * size(z) + root(t) * smooth;
    }

    INLINE void describe(Kind kind, const Real* scales, const float* x, long stride, Real* point) {
        Real square = scales[BIAS] * scales[BIAS] + (kind == ERF ? Real(0.5) : 0);
        point[BIAS] = scales[BIAS];
        UNROLL for (int d = 0; d < INPUTS; d++) {
            point[d] = scales[d] * x[d * stride];
            square += point[d] * point[d];
        }
        if (kind > RECTIFIED) return;
        const Real inverse = 1 / (point[AMPLITUDE] = std::sqrt(square));
        UNROLL for (int d = 0; d <= INPUTS; d++) point[d] *= inverse;
    }

    // Adds the sum at TILE points to `out`.
    static void add(const Sum& sum, int path, const float* x, long stride, float* out) {
        const auto array = [](const void* data) { return static_cast<const Real*>(data); };
        const long count = sum.count;
        Real points[ATOMS][TILE][FEATURES];
        UNROLL for (int a = 0; a < ATOMS; a++)
            for (int n = 0; n < TILE; n++)
                describe(kinds[a], array(sum.scales) + a * (INPUTS + 1), x + n, stride, points[a][n]);

        V totals[TILE] = {};
        for (long j = 0; j < count; j += WIDTH) {
            V factors[ATOMS][TILE] = {};
            UNROLL for (int a = 0; a < ATOMS; a++) {
                const Real* centres = array(sum.centres) + a * FEATURES * count + j;
                const bool stationary = kinds[a] > RECTIFIED;
                UNROLL for (int d = 0; d < INPUTS + !stationary; d++) {
                    const V centre = read(centres + d * count);
                    UNROLL for (int n = 0; n < TILE; n++) {
                        const V gap = centre - points[a][n][d];
                        factors[a][n] += stationary ? gap * gap : centre * points[a][n][d];
                    }
                }
                UNROLL for (int n = 0; n < TILE; n++) {
                    V& factor = factors[a][n];
                    factor = kernel(kinds[a], factor, array(sum.curves) + a * (DEGREE + 3));
                    if (kinds[a] == RECTIFIED)
                        factor *= read(centres + AMPLITUDE * count) * points[a][n][AMPLITUDE];
                }
            }
            const V weight = read(array(sum.weights) + path * count + j);
            UNROLL for (int t = 0; t < TERM_COUNT; t++)
                UNROLL for (int n = 0; n < TILE; n++) {
                    V product = weight * array(sum.variances)[t];
                    UNROLL for (int a = 0; a < ATOMS; a++)
                        if (terms[t] >> a & 1) product *= factors[a][n];
                    totals[n] += product;
                }
        }
        UNROLL for (int n = 0; n < TILE; n++) {
            Real value = array(sum.constants)[path];
            UNROLL for (int i = 0; i < WIDTH; i++) value += totals[n][i];
            out[n] += value;
        }
    }
};

// `x` is [INPUTS][stride], and `points` a multiple of TILE.
extern "C" void add_sum(const Sum* sum, int path, const float* x, int stride, int points,
                        float* out) {
    const auto add = sum->precise ? Lanes<double, Doubles, DOUBLE_DEGREE>::add
                                  : Lanes<float, Vec, FLOAT_DEGREE>::add;
    for (int first = 0; first < points; first += TILE) add(*sum, path, x + first, stride, out + first);
}

extern "C" void evaluate(const void* context, int path, const Block* x, Block* out, int vectors) {
    const Paths& paths = *static_cast<const Paths*>(context);
    if (paths.network) paths.network(paths.context, path, x, out, vectors);
    else std::memset(out, 0, paths.outputs * sizeof(Block));
    for (int d = 0; d < paths.outputs; d++)
        add_sum(paths.sums + d, path, reinterpret_cast<const float*>(x), TILE * LANES,
                vectors * LANES, reinterpret_cast<float*>(out[d]));
}
