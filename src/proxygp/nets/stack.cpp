// Forward and backward passes of a stack of equally shaped networks. stack.py has the layout.
#include <cmath>

#include "maths.h"
#include "products.h"

struct Stack {
    float *weights, *gradients, *kept;  // `kept` is null where no backward pass follows
    int count, inputs, width, depth, outputs, normalised, threads;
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

// What a hidden layer leaves for the backward pass. `note` is the normalised input, or the slope.
struct Kept {
    float *units, *note, *gain;
    Kept(const Stack& s, float* base, long network, int layer, long rows)
        : units(base + (network * s.depth + layer) * rows * (2 * s.width + 16)),
          note(units + rows * s.width), gain(note + rows * s.width) {}
};

static void activate(const Stack& s, Kept kept, int rows) {
    const int width = s.width;
    if (!s.normalised) {
        for (int at = 0; at < rows * width; at += LANES) {
            const Vec z = load(kept.units + at), inverse = 1 / vec::sqrt(1 + z * z);
            const Vec gate = 0.5f + 0.5f * z * inverse;
            store(kept.units + at, z * gate, LANES);
            if (s.kept) store(kept.note + at, gate + 0.5f * z * inverse * inverse * inverse, LANES);
        }
        return;
    }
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

// Turns slopes by a layer's units into slopes by their inputs, in place.
static void deactivate(const Stack& s, Kept kept, float* slopes, int rows) {
    const int width = s.width;
    if (!s.normalised) {
        for (int at = 0; at < rows * width; at += LANES)
            store(slopes + at, load(slopes + at) * load(kept.note + at), LANES);
        return;
    }
    for (int r = 0; r < rows; r++) {
        Vec along{};
        for (int at = r * width; at < (r + 1) * width; at += LANES)
            along += load(slopes + at) * load(kept.units + at);
        const float mean = lane_sum(along) / width;
        for (int at = r * width; at < (r + 1) * width; at += LANES) {
            const Vec z = load(kept.note + at);
            store(slopes + at, ((z > 0 ? load(slopes + at) : Vec{}) - z * mean) * kept.gain[r], LANES);
        }
    }
}

static float* scratch(long floats) {
    thread_local std::vector<Slot> memory;
    if (long(memory.size()) * LANES < floats) memory.resize(floats / LANES + 1);
    return reinterpret_cast<float*>(memory.data());
}

// x is [groups][rows][inputs], and each group serves an equal run of the networks.
extern "C" void forward(const Stack* stack, const float* x, float* y, int groups, int rows) {
    const Stack& s = *stack;
    const int block = s.kept ? rows : 48;  // without a backward pass, a block stays in the cache
#pragma omp parallel for num_threads(s.threads) if (s.threads > 1 && s.count > 1)
    for (long n = 0; n < s.count; n++) {
        const Layers weights{s, s.weights, n};
        float* memory = s.kept ? s.kept : scratch(s.depth * block * (2 * s.width + 16));
        for (int first = 0; first < rows; first += block) {
            const int some = std::min(block, rows - first);
            const float* in = x + (n / (s.count / groups) * rows + first) * s.inputs;
            for (int l = 0; l < s.depth; l++) {
                const int inner = weights.inputs(l);
                const Kept kept(s, memory, s.kept ? n : 0, l, block);
                multiply({in, inner, 1}, weights[l], weights[l] + inner * s.width, kept.units, some, inner, s.width);
                activate(s, kept, some);
                in = kept.units;
            }
            project(in, weights[s.depth], weights[s.depth + 1], y + (n * rows + first) * s.outputs, some, s.outputs, s.width);
        }
    }
}

// Given the slopes by y, sets the gradients or, if `last` is not 0, the slopes by the last inputs.
extern "C" void backward(const Stack* stack, const float* x, const float* by_y, float* by_x, int groups, int rows, int last) {
    const Stack& s = *stack;
    const int width = s.width;
    const float one = 1;
#pragma omp parallel for num_threads(s.threads) if (s.threads > 1 && s.count > 1)
    for (long n = 0; n < s.count; n++) {
        const Layers weights{s, s.weights, n}, gradients{s, s.gradients, n};
        float *slopes = scratch((2L * rows + width) * width), *next = slopes + rows * width;
        float* const turned = next + rows * width;
        const float* top = by_y + n * rows * s.outputs;
        if (!last) {
            const float* units = Kept(s, s.kept, n, s.depth - 1, rows).units;
            multiply({top, 1, s.outputs}, units, nullptr, gradients[s.depth], s.outputs, rows, width);
            for (int o = 0; o < s.outputs; o++) {
                float sum = 0;
                for (int r = 0; r < rows; r++) sum += top[r * s.outputs + o];
                gradients[s.depth + 1][o] = sum;
            }
        }
        multiply({top, s.outputs, 1}, weights[s.depth], nullptr, slopes, rows, s.outputs, width);
        for (int l = s.depth - 1; l >= 0; l--) {
            deactivate(s, Kept(s, s.kept, n, l, rows), slopes, rows);
            const int inner = weights.inputs(l);
            if (!last) {
                const float* in = l ? Kept(s, s.kept, n, l - 1, rows).units : x + n / (s.count / groups) * rows * s.inputs;
                multiply({in, 1, inner}, slopes, nullptr, gradients[l], inner, rows, width);
                multiply({&one, 0, 0}, slopes, nullptr, gradients[l] + inner * width, 1, rows, width);
            }
            if (!l) break;
            const float* matrix = weights[l];
            for (int block = 0; block < width; block += 16)
                for (int o = 0; o < width; o++)
                    UNROLL for (int i = 0; i < 16; i++) turned[o * width + block + i] = matrix[(block + i) * width + o];
            multiply({slopes, width, 1}, turned, nullptr, next, rows, width, width);
            std::swap(slopes, next);
        }
        if (last) project(slopes, weights[0] + (s.inputs - last) * width, nullptr, by_x + n * rows * last, rows, last, width);
    }
}

// One step of AdamW. `fast` and `slow` are the new gradient's shares of the two moments.
extern "C" void descend(const Stack* stack, float* means, float* squares, const float* scales, long size,
                        float rate, float decay, float fast, float slow) {
    for (long at = 0; at < size; at += LANES) {
        const int count = std::min<long>(LANES, size - at);
        const Vec slope = load(stack->gradients + at, count) + 1e-15f;  // idle moments would turn denormal
        Vec mean = load(means + at, count), square = load(squares + at, count);
        mean += fast * (slope - mean), square += slow * (slope * slope - square);
        store(means + at, mean, count), store(squares + at, square, count);
        const Vec weight = load(stack->weights + at, count);
        const Vec step = load(scales + at, count) * mean / (vec::sqrt(square) + 1e-8f);
        store(stack->weights + at, weight - rate * (step + decay * weight), count);
    }
}
