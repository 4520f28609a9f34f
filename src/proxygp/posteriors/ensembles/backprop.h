// The values and the gradient of any network, on a batch of points, one layer at a time.
#pragma once
#include "layers.h"

// Values of some units at a batch of points, as [blocks][units].
struct Sheet {
    Blocks memory;
    Block* data = nullptr;
    long stride = 0;

    // The padding keeps a unit's blocks in different cache sets, and lets tiles overhang.
    void reserve(int units, int blocks) {
        stride = (units + 7) / 8 * 8 + 4;
        data = memory.get(stride * blocks);
    }
    Block* operator[](long block) const { return data + block * stride; }
};

class Backprop {
    struct Layer {
        long weights;  // where they start
        int columns;
        Sheet hidden, slopes;
    };
    struct Part {
        std::vector<Layer> layers;
        Sheet read, product;  // the inputs, if not all; the term's hidden units, if a product
        long head;
    };
    const Network& net;
    std::vector<Part> parts;
    Sheet pull, delta, spare;
    std::vector<float> transposed;
    int blocks = 0;

    const Sheet& inputs(int i, const Sheet& x) const { return net.factors[i].dims ? parts[i].read : x; }
    const Sheet& features(int i) const { return parts[i].layers.back().hidden; }
    const Sheet& term(int first, int last) const {
        return first == last ? features(last) : parts[last].product;
    }

    // out[r][c] = Σ a[r] b[c], over all points.
    void outer(const Sheet& a, int rows, const Sheet& b, int columns, float* out) const {
        for (long r = 0; r < rows; r += 3)
            for (long c = 0; c < columns; c += 4) {
                Vec sum[3][4] = {};
                for (int block = 0; block < blocks; block++) {
                    const Block *left = a[block] + r, *right = b[block] + c;
                    for (int n = 0; n < TILE; n++) {
                        const Vec u[3] = {left[0][n], left[1][n], left[2][n]};
                        UNROLL for (int j = 0; j < 4; j++)
                            UNROLL for (int i = 0; i < 3; i++) sum[i][j] += u[i] * right[j][n];
                    }
                }
                UNROLL for (int i = 0; i < 3; i++) UNROLL for (int j = 0; j < 4; j++)
                    if (r + i < rows && c + j < columns) out[(r + i) * columns + c + j] = lane_sum(sum[i][j]);
            }
    }

    void row_sums(const Sheet& a, int rows, float* out) const {
        for (int r = 0; r < rows; r++) {
            Vec sum{};
            for (int b = 0; b < blocks; b++) sum += (a[b][r][0] + a[b][r][1]) + (a[b][r][2] + a[b][r][3]);
            out[r] = lane_sum(sum);
        }
    }

    // out = Wᵀ a, for W[rows][width].
    void pass_back(const float* w, int rows, const Sheet& a, Sheet& out) {
        const long width = net.width;
        for (long first = 0; first < rows; first += 8)
            for (long c = 0; c < width; c++)
                for (long r = first; r < std::min<long>(rows, first + 8); r++)
                    transposed[c * rows + r] = w[r * width + c];
        for (int b = 0; b < blocks; b++) dense<TILE>(transposed.data(), nullptr, width, rows, a[b], out[b]);
    }

    // From the error's slope in the last hidden layer of factor i, which `delta` holds.
    void factor_gradient(int i, const float* w, const Sheet& x, float* gradient) {
        const Factor& factor = net.factors[i];
        const std::vector<Layer>& layers = parts[i].layers;
        for (int b = 0; b < blocks; b++) multiply<TILE>(delta[b], layers.back().slopes[b], net.width);
        for (int level = factor.depth - 1; level >= 0; level--) {
            const Layer& own = layers[level];
            float* out = gradient + own.weights;
            outer(delta, net.width, level ? layers[level - 1].hidden : inputs(i, x), own.columns, out);
            if (factor.has_bias) row_sums(delta, net.width, out + long(net.width) * own.columns);
            if (level == 0) break;
            pass_back(w + own.weights, net.width, delta, spare);
            for (int b = 0; b < blocks; b++) {
                Block* to = delta[b];
                const Block *from = spare[b], *slopes = layers[level - 1].slopes[b];
                for (int h = 0; h < net.width; h++) UNROLL for (int n = 0; n < TILE; n++)
                    to[h][n] = from[h][n] * slopes[h][n] + (factor.residual ? to[h][n] : Vec{});
            }
        }
    }

public:
    Backprop(const Network& network, int most_blocks)
        : net(network), parts(net.factor_count), transposed(long(net.width) * net.heads) {
        long at = 0;
        for (int i = 0; i < net.factor_count; i++) {
            const Factor& factor = net.factors[i];
            parts[i].layers.resize(factor.depth);
            for (Layer& own : parts[i].layers) {
                own.weights = at, own.columns = &own == &parts[i].layers[0] ? factor.inputs : net.width;
                at += long(net.width) * (own.columns + factor.has_bias + factor.normals);
                own.hidden.reserve(net.width, most_blocks), own.slopes.reserve(net.width, most_blocks);
            }
            parts[i].read.reserve(factor.inputs, most_blocks);
            parts[i].product.reserve(net.width, most_blocks);
            parts[i].head = at;
            if (factor.ends_term) at += long(net.heads) * net.width;
            if (factor.depth > 1) transposed.resize(long(net.width) * std::max(net.width, net.heads));
        }
        for (Sheet* sheet : {&pull, &delta, &spare}) sheet->reserve(net.width, most_blocks);
    }

    void forward(const float* w, const Sheet& x, int count, Sheet& heads) {
        const int width = net.width;
        const float* bias = net.has_bias ? w + net.size - net.heads : nullptr;
        blocks = count;
        for (int b = 0; b < blocks; b++)
            for (int i = 0, first = 0; i < net.factor_count; i++) {
                const Factor& factor = net.factors[i];
                const Block* below = inputs_of(factor, x[b], parts[i].read[b]);
                for (const Layer& own : parts[i].layers) {
                    const bool adds = factor.residual && &own != &parts[i].layers[0];
                    const float* end =
                        layer<TILE>(factor, w + own.weights, width, own.columns, below, spare[0], adds);
                    activate<TILE, true>(factor, end, width, spare[0], own.hidden[b], own.slopes[b]);
                    below = own.hidden[b];
                }
                if (!factor.ends_term) continue;
                if (first < i) std::memcpy(parts[i].product[b], below, width * sizeof(Block));
                for (int j = first; j < i; j++) multiply<TILE>(parts[i].product[b], features(j)[b], width);
                const bool adds = first > 0;
                dense<TILE>(w + parts[i].head, adds ? nullptr : bias, net.heads, width,
                            term(first, i)[b], heads[b], adds);
                first = i + 1;
            }
    }

    // After `forward`, from the error's slope in the heads. Leaves Matérn's normals as they were.
    void backward(const float* w, const Sheet& x, const Sheet& slopes, float* gradient) {
        if (net.has_bias) row_sums(slopes, net.heads, gradient + net.size - net.heads);
        for (int last = 0, first = 0; last < net.factor_count; last++) {
            if (!net.factors[last].ends_term) continue;
            outer(slopes, net.heads, term(first, last), net.width, gradient + parts[last].head);
            pass_back(w + parts[last].head, net.heads, slopes, first == last ? delta : pull);
            for (int i = first; i <= last; i++) {
                for (int b = 0; b < blocks && first < last; b++) {  // the product rule
                    std::memcpy(delta[b], pull[b], net.width * sizeof(Block));
                    for (int j = first; j <= last; j++)
                        if (j != i) multiply<TILE>(delta[b], features(j)[b], net.width);
                }
                factor_gradient(i, w, x, gradient);
            }
            first = last + 1;
        }
    }
};
