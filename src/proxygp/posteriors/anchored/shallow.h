// Derivatives, in its weights, of a network with one hidden layer and one head.
#pragma once
#include "../ensembles/layers.h"

class Shallow {
    // Where a factor's weights and its term's output layer start, and its state at the last block.
    struct Part {
        long weights, head;
        const Block *x, *product;  // the term's hidden units
        Block* slopes;             // of those, in this factor's pre-activations
    };
    const Network& net;
    std::vector<Part> parts;
    Blocks memory;
    std::vector<Slot> sums;  // of the gradient, lane by lane

    void forward(const float* w, const Block* x, Block* out) {
        const int width = net.width;
        Block* spare = memory.get(net.factor_count * (2L * width + net.inputs));
        Block* product = nullptr;
        UNROLL for (int n = 0; n < TILE; n++) (*out)[n] = splat(net.has_bias ? w[net.size - 1] : 0.f);
        for (int i = 0, first = 0; i < net.factor_count; i++, spare += 2 * width + net.inputs) {
            const Factor& factor = net.factors[i];
            Part& part = parts[i];
            Block* hidden = spare;
            part.slopes = spare + width;
            part.x = inputs_of(factor, x, spare + 2 * width);
            const float* end = layer<TILE>(factor, w + part.weights, width, factor.inputs, part.x, hidden);
            activate<TILE, true>(factor, end, width, hidden, hidden, part.slopes);
            if (i == first) {
                product = hidden;
            } else {  // the product rule
                for (int j = first; j < i; j++) multiply<TILE>(parts[j].slopes, hidden, width);
                multiply<TILE>(part.slopes, product, width);
                multiply<TILE>(product, hidden, width);
            }
            part.product = product;
            if (factor.ends_term) {
                dense<TILE>(w + part.head, nullptr, 1, width, product, out, true);
                first = i + 1;
            }
        }
    }

    INLINE void add_dot(Slot& sum, const Vec* a, const Vec* b) {
        Vec value = sum.v;
        UNROLL for (int n = 0; n < TILE; n++) value += a[n] * b[n];
        sum.v = value;
    }

    // Hidden units go through in pairs, which halves the loads of the points.
    template <int UNITS>
    void backward(const Factor& factor, const Part& part, const Block pull, long h) {
        const int inputs = factor.inputs;
        Slot *dw = &sums[part.weights + h * inputs], *db = &sums[part.weights + net.width * inputs];
        const Block* x = part.x;
        Block delta[UNITS];
        UNROLL for (int u = 0; u < UNITS; u++) {
            UNROLL for (int n = 0; n < TILE; n++) delta[u][n] = pull[n] * part.slopes[h + u][n];
            if (factor.has_bias) db[h + u].v += (delta[u][0] + delta[u][1]) + (delta[u][2] + delta[u][3]);
            if (factor.ends_term) add_dot(sums[part.head + h + u], pull, part.product[h + u]);
        }
        for (int d = 0; d < inputs; d++) {
            Block points;
            UNROLL for (int n = 0; n < TILE; n++) points[n] = x[d][n];
            UNROLL for (int u = 0; u < UNITS; u++) add_dot(dw[u * inputs + d], delta[u], points);
        }
    }

public:
    explicit Shallow(const Network& network) : net(network), parts(net.factor_count), sums(net.size) {
        long at = 0;
        for (int i = 0, first = 0; i < net.factor_count; i++) {
            const Factor& factor = net.factors[i];
            parts[i].weights = at;
            at += long(net.width) * (factor.inputs + factor.has_bias + factor.normals);
            if (!factor.ends_term) continue;
            for (; first <= i; first++) parts[first].head = at;
            at += net.width;
        }
    }

    // Σ trust (f(x) − y)², and its gradient. `x` is [blocks][inputs].
    double squared_error(const float* w, const Block* x, const Block* y, const Block* trust,
                         long blocks, float* gradient) {
        std::memset(static_cast<void*>(sums.data()), 0, sums.size() * sizeof(Slot));
        double error = 0;
        for (long b = 0; b < blocks; b++) {
            Block pull;
            Vec squares{};
            forward(w, x + b * net.inputs, &pull);
            UNROLL for (int n = 0; n < TILE; n++) {
                const Vec miss = pull[n] - y[b][n];
                pull[n] = 2 * miss * trust[b][n];
                squares += pull[n] * miss;
                if (net.has_bias) sums.back().v += pull[n];
            }
            error += total(squares) / 2;
            for (int i = 0; i < net.factor_count; i++) {
                for (int h = 0; h + 1 < net.width; h += 2) backward<2>(net.factors[i], parts[i], pull, h);
                if (net.width % 2) backward<1>(net.factors[i], parts[i], pull, net.width - 1);
            }
        }
        for (long p = 0; p < net.size; p++) gradient[p] = lane_sum(sums[p].v);
        for (int i = 0; i < net.factor_count; i++) {
            const int inputs = net.factors[i].inputs;
            float *dw = gradient + parts[i].weights, *db = dw + net.width * inputs;
            for (long h = 0; h < net.width; h++) {
                const float v = w[parts[i].head + h];
                for (int d = 0; d < inputs; d++) dw[h * inputs + d] *= v;
                if (net.factors[i].has_bias) db[h] *= v;
            }
        }
        return error;
    }

    // Sets out[p] to ∂f/∂w_p × scales[p] × `root`, at one block of points.
    void jacobian(const float* w, const float* scales, const Block* x, const Block root, Block* out) {
        Block value;
        forward(w, x, &value);
        for (int i = 0; i < net.factor_count; i++) {
            const Factor& factor = net.factors[i];
            const Part& part = parts[i];
            // Matérn's normals are never trained.
            std::memset(out + part.weights + net.width * factor.inputs, 0,
                        net.width * factor.normals * sizeof(Block));
            for (long h = 0; h < net.width; h++) {
                const long first = part.weights + h * factor.inputs, head = part.head + h;
                const long bias = part.weights + net.width * factor.inputs + h;
                for (int n = 0; n < TILE; n++) {
                    const Vec delta = root[n] * part.slopes[h][n] * w[head];
                    for (int d = 0; d < factor.inputs; d++)
                        out[first + d][n] = delta * part.x[d][n] * scales[first + d];
                    if (factor.has_bias) out[bias][n] = delta * scales[bias];
                    out[head][n] = root[n] * part.product[h][n] * scales[head];
                }
            }
        }
        if (net.has_bias)
            for (int n = 0; n < TILE; n++) out[net.size - 1][n] = root[n] * scales[net.size - 1];
    }
};
