// Forward and backward passes of a stack of equally shaped networks. stack.py has the layout.
// Each number is summed in one order, however the work is split among threads.
#include <cmath>

#include "maths.h"
#include "products.h"

enum Unit { GATE, NORMALISED, ERF, RELU, LEAKY_RELU, TANH, SILU };
constexpr int BLOCK = 48;  // rows whose layers stay in the cache together

struct Stack {
    float *weights, *gradients, *kept;  // `kept` is null where no backward pass follows
    int count, inputs, width, depth, outputs, unit, threads;
};

// One network's share of the weights, or of their gradients.
struct Layers {
    const Stack& s;
    float* base;
    long network;
    int inputs(int layer) const { return layer ? s.width : s.inputs; }
    long size(int layer) const {
        return layer < s.depth ? (inputs(layer) + 1) * s.width : s.outputs * (layer > s.depth ? 1 : s.width);
    }
    float* operator[](int layer) const {
        float* at = base;
        for (int l = 0; l < layer; l++) at += s.count * size(l);
        return at + network * size(layer);
    }
};

// What a hidden layer leaves for the backward pass, from row `first` on. `note` is the normalised
// input or the unit's slope, until the backward pass puts the loss's slope in its place.
struct Kept {
    float *units, *note, *gain;
    Kept(const Stack& s, float* base, long network, int layer, long rows, long first = 0) {
        float* const own = base + (network * s.depth + layer) * rows * (2 * s.width + 16);
        units = own + first * s.width, note = units + rows * s.width, gain = own + 2 * rows * s.width + first;
    }
};

// The processor's estimate and a step of Newton's: far cheaper than a root and a division.
INLINE Vec inverse_root(Vec x) {
#if defined(__AVX__)
    Vec y;
    if constexpr (LANES == 16) asm("vrsqrt14ps %1, %0" : "=v"(y) : "v"(x));
    else asm("vrsqrtps %1, %0" : "=x"(y) : "x"(x));
    return y * (1.5f - 0.5f * x * y * y);
#else
    return 1 / vec::sqrt(x);
#endif
}

// `unit` maps an input to the unit's value, and sets its slope.
template <class Function>
INLINE void each(Kept kept, int count, bool slopes, Function unit) {
    Vec slope;
    if (slopes)
        for (int at = 0; at < count; at += LANES)
            store(kept.units + at, unit(load(kept.units + at), slope), LANES), store(kept.note + at, slope, LANES);
    else
        for (int at = 0; at < count; at += LANES) store(kept.units + at, unit(load(kept.units + at), slope), LANES);
}

static void normalise(const Stack& s, Kept kept, int rows) {
    const int width = s.width;
    for (int r = 0; r < rows; r++) {
        Vec squares{};
        for (int at = r * width; at < (r + 1) * width; at += LANES)
            squares += load(kept.units + at) * load(kept.units + at);
        kept.gain[r] = 1 / std::sqrt(lane_sum(squares) / width + 1e-5f);
    }
    for (int r = 0; r < rows; r++)
        for (int at = r * width; at < (r + 1) * width; at += LANES) {
            const Vec z = load(kept.units + at) * kept.gain[r];
            store(kept.units + at, vec::max(z, 0), LANES);
            if (s.kept) store(kept.note + at, z, LANES);
        }
}

static void activate(const Stack& s, Kept kept, int rows) {
    const auto apply = [&](auto unit) { each(kept, rows * s.width, s.kept, unit); };
    const float leak = s.unit == LEAKY_RELU ? 0.2f : 0;
    switch (s.unit) {
    case NORMALISED: return normalise(s, kept, rows);
    case GATE:
        return apply([](Vec z, Vec& slope) {
            const Vec inverse = inverse_root(1 + z * z), half = 0.5f * z * inverse, gate = 0.5f + half;
            return slope = gate + half * inverse * inverse, z * gate;
        });
    case ERF: return apply([](Vec z, Vec& slope) { return vec::erf(z, &slope); });
    case TANH: return apply([](Vec z, Vec& slope) { return z = vec::tanh(z), slope = 1 - z * z, z; });
    case SILU:
        return apply([](Vec z, Vec& slope) {
            const Vec gate = vec::sigmoid(z);
            return slope = gate * (1 + z * (1 - gate)), z * gate;
        });
    default: return apply([=](Vec z, Vec& slope) { return slope = z > 0 ? splat(1) : splat(leak), z * slope; });
    }
}

// From slopes by a layer's units, sets `note` to the slopes by their inputs.
static void deactivate(const Stack& s, Kept kept, const float* slopes, int rows) {
    const int width = s.width;
    if (s.unit != NORMALISED) {
        for (int at = 0; at < rows * width; at += LANES)
            store(kept.note + at, load(slopes + at) * load(kept.note + at), LANES);
        return;
    }
    for (int r = 0; r < rows; r++) {
        Vec along{};
        for (int at = r * width; at < (r + 1) * width; at += LANES)
            along += load(slopes + at) * load(kept.units + at);
        const float mean = lane_sum(along) / width;
        for (int at = r * width; at < (r + 1) * width; at += LANES) {
            const Vec z = load(kept.note + at);
            store(kept.note + at, ((z > 0 ? load(slopes + at) : Vec{}) - z * mean) * kept.gain[r], LANES);
        }
    }
}

static float* scratch(long floats) {
    thread_local std::vector<Slot> memory;
    if (long(memory.size()) * LANES < floats) memory.resize(floats / LANES + 1);
    return reinterpret_cast<float*>(memory.data());
}

// Part `part` of `parts` nearly equal ones, of `size` things.
struct Share {
    int first, count;
    Share(int size, int part, int parts) : first(size * part / parts), count(size * (part + 1) / parts - first) {}
};

// x is [groups][rows][inputs], and each group serves an equal run of the networks.
extern "C" void forward(const Stack* stack, const float* x, float* y, int groups, int rows) {
    const Stack& s = *stack;
    const int blocks = (rows + BLOCK - 1) / BLOCK;
#pragma omp parallel for num_threads(s.threads) if (s.threads > 1 && s.count * blocks > 1)
    for (long task = 0; task < s.count * blocks; task++) {
        const long n = task / blocks, first = task % blocks * BLOCK;
        const int some = std::min<int>(BLOCK, rows - first);
        const Layers weights{s, s.weights, n};
        float* const memory = s.kept ? nullptr : scratch(s.depth * BLOCK * (2 * s.width + 16));
        const float* in = x + (n / (s.count / groups) * rows + first) * s.inputs;
        for (int l = 0; l < s.depth; l++) {
            const int inner = weights.inputs(l);
            const Kept kept = s.kept ? Kept(s, s.kept, n, l, rows, first) : Kept(s, memory, 0, l, BLOCK);
            multiply({in, inner, 1}, weights[l], weights[l] + inner * s.width, kept.units, some, inner, s.width);
            activate(s, kept, some);
            in = kept.units;
        }
        project(in, weights[s.depth], weights[s.depth + 1], y + (n * rows + first) * s.outputs, some, s.outputs, s.width);
    }
}

// Leaves the loss's slopes in the notes of some rows of network `n`.
static void propagate(const Stack& s, long n, const float* by_y, int rows, Share some) {
    const int width = s.width;
    const Layers weights{s, s.weights, n};
    float *const slopes = scratch(long(some.count + width) * width), *const turned = slopes + some.count * width;
    const Matrix top{by_y + (n * rows + some.first) * s.outputs, s.outputs, 1};
    multiply(top, weights[s.depth], nullptr, slopes, some.count, s.outputs, width);
    for (int l = s.depth - 1;; l--) {
        const Kept kept(s, s.kept, n, l, rows, some.first);
        deactivate(s, kept, slopes, some.count);
        if (!l) return;
        const float* matrix = weights[l];
        for (int block = 0; block < width; block += 16)
            for (int o = 0; o < width; o++)
                UNROLL for (int i = 0; i < 16; i++) turned[o * width + block + i] = matrix[(block + i) * width + o];
        multiply({kept.note, width, 1}, turned, nullptr, slopes, some.count, width, width);
    }
}

// Sets one part of each layer's gradient, from the notes.
static void differentiate(const Stack& s, long n, const float* in, const float* by_y, int rows, int part, int parts) {
    const int width = s.width;
    const float one = 1, *const top = by_y + n * rows * s.outputs;
    const Layers gradients{s, s.gradients, n};
    for (int l = 0; l < s.depth; l++) {
        const Kept kept(s, s.kept, n, l, rows);
        const int inner = gradients.inputs(l);
        const Share some(inner, part, parts);
        multiply({in + some.first, 1, inner}, kept.note, nullptr, gradients[l] + some.first * width, some.count, rows, width);
        if (!part) multiply({&one, 0, 0}, kept.note, nullptr, gradients[l] + inner * width, 1, rows, width);
        in = kept.units;
    }
    const Share some(s.outputs, part, parts);
    multiply({top + some.first, 1, s.outputs}, in, nullptr, gradients[s.depth] + some.first * width, some.count, rows, width);
    for (int o = some.first; o < some.first + some.count; o++) {
        float sum = 0;
        for (int r = 0; r < rows; r++) sum += top[r * s.outputs + o];
        gradients[s.depth + 1][o] = sum;
    }
}

// Given the slopes by y, sets the gradients or, if `last` is not 0, the slopes by the last inputs.
extern "C" void backward(const Stack* stack, const float* x, const float* by_y, float* by_x, int groups, int rows, int last) {
    const Stack& s = *stack;
    const int parts = (s.threads + s.count - 1) / s.count;  // of each network, so that no thread idles
    const auto gradient = [&](long n, int part) {
        differentiate(s, n, x + n / (s.count / groups) * rows * s.inputs, by_y, rows, part, parts);
    };
#pragma omp parallel num_threads(s.threads) if (s.threads > 1)
    {
#pragma omp for
        for (long task = 0; task < s.count * parts; task++) {
            const long n = task / parts;
            const Share some(rows, task % parts, parts);
            propagate(s, n, by_y, rows, some);
            if (last)
                project(Kept(s, s.kept, n, 0, rows, some.first).note, Layers{s, s.weights, n}[0] + (s.inputs - last) * s.width,
                        nullptr, by_x + (n * rows + some.first) * last, some.count, last, s.width);
            else if (parts == 1) gradient(n, 0);  // while the network is in the cache
        }
        if (!last && parts > 1) {
#pragma omp for
            for (long task = 0; task < s.count * parts; task++) gradient(task / parts, task % parts);
        }
    }
}

// `Stack.descend`. `fast` and `slow` are the new gradient's shares of Adam's two moments.
extern "C" void descend(const Stack* stack, float* means, float* squares, const float* scales, const float* anchors,
                        const float* pulls, long size, float rate, float decay, float pull, float fast, float slow) {
#pragma omp parallel for num_threads(stack->threads) if (stack->threads > 1)
    for (long at = 0; at < size; at += LANES) {
        const int count = std::min<long>(LANES, size - at);
        const Vec weight = load(stack->weights + at, count), scale = load(scales + at, count);
        Vec slope = load(stack->gradients + at, count) + 1e-15f;  // idle moments would turn denormal
        if (pull) slope += pull * load(pulls + at, count) * (weight - load(anchors + at, count));
        Vec mean = load(means + at, count), square = load(squares + at, count);
        mean += fast * (slope - mean), square += slow * (slope * slope - square);
        store(means + at, mean, count), store(squares + at, square, count);
        store(stack->weights + at, weight - rate * (scale * mean * inverse_root(square + 1e-16f) + decay * weight), count);
    }
}
