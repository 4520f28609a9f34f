// Sample paths that are networks, or weighted sums of them.
#include "layers.h"

// `weights` is [groups][members][size], and each group gives `outputs` of its heads. `mixing` is
// [groups × outputs][count][members], or null where path p is member p.
struct Paths {
    Network network;
    const float *weights, *mixing;
    int groups, outputs, members, count;
};

// Sets `out` to the first `heads` outputs of the network with weights `w`.
template <int N>
static void forward(const Network& net, const float* w, int heads, const Block* x, Block* out,
                    Block* spare) {
    const int width = net.width;
    Block *product = spare, *other = product + width, *z = other + width, *read = z + width;
    const float* bias = net.has_bias ? w + net.size - net.heads : nullptr;
    bool starts_term = true, add = false;
    for (const Factor* f = net.factors; f < net.factors + net.factor_count; f++) {
        Block *hidden = starts_term ? product : other, *before = f->depth > 1 ? z : hidden;
        w = layer<N>(*f, w, width, f->inputs, inputs_of(*f, x, read), before);
        for (int level = 1; level < f->depth; level++) {
            activate<N>(*f, w, width, z, hidden);
            w = layer<N>(*f, w, width, width, hidden, z, f->residual);
        }
        activate<N>(*f, w, width, before, hidden);
        if (!starts_term) multiply<N>(product, hidden, width);
        if ((starts_term = f->ends_term)) {
            dense<N>(w, add ? nullptr : bias, heads, width, product, out, add);
            w += long(net.heads) * width, add = true;
        }
    }
}

template <int N>
static void mix(const Paths& paths, int path, const Block* x, Block* out) {
    const Network& net = paths.network;
    const int outputs = paths.outputs, members = paths.members;
    static thread_local Blocks memory;
    Block *value = memory.get(outputs + 3L * net.width + net.inputs), *spare = value + outputs;
    for (long g = 0; g < paths.groups; g++, out += outputs) {
        const float* group = paths.weights + g * members * net.size;
        if (!paths.mixing) {
            forward<N>(net, group + long(path) * net.size, outputs, x, out, spare);
            continue;
        }
        std::memset(out, 0, outputs * sizeof(Block));
        for (long m = 0; m < members; m++) {
            const auto share = [&](int o) {
                return paths.mixing[((g * outputs + o) * paths.count + path) * members + m];
            };
            bool used = false;
            for (int o = 0; o < outputs; o++) used |= share(o) != 0;
            if (!used) continue;
            forward<N>(net, group + m * net.size, outputs, x, value, spare);
            for (int o = 0; o < outputs; o++)
                for (int n = 0; n < N; n++) out[o][n] += share(o) * value[o][n];
        }
    }
}

extern "C" void evaluate(const void* context, int path, const Block* x, Block* out, int vectors) {
    constexpr decltype(&mix<1>) variants[TILE] = {mix<1>, mix<2>, mix<3>, mix<4>};
    variants[vectors - 1](*static_cast<const Paths*>(context), path, x, out);
}

// Maps `x`, [count][inputs][rows] with `stride` floats from one path's rows to the next's, to `out`,
// [groups × outputs][count][rows].
extern "C" void evaluate_rows(const Paths* paths, const float* x, long stride, long rows, float* out,
                              int threads) {
    const int inputs = paths->network.inputs, outputs = paths->groups * paths->outputs;
    const long blocks = (rows + PANEL - 1) / PANEL, count = paths->count;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (long task = 0; task < count * blocks; task++) {
        static thread_local Blocks memory;
        Block *points = memory.get(inputs + outputs), *values = points + inputs;
        const long path = task / blocks, first = task % blocks * PANEL;
        const int vectors = std::min<long>(TILE, (rows - first + LANES - 1) / LANES);
        const auto filled = [&](int n) { return int(std::min<long>(LANES, rows - first - n * LANES)); };
        for (int d = 0; d < inputs; d++)
            for (int n = 0; n < vectors; n++)
                points[d][n] = load(x + path * stride + d * rows + first + n * LANES, filled(n));
        evaluate(paths, path, points, values, vectors);
        for (int o = 0; o < outputs; o++)
            for (int n = 0; n < vectors; n++)
                store(out + (o * count + path) * rows + first + n * LANES, values[o][n], filled(n));
    }
}
