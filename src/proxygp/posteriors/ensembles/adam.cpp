// Adam on minibatches. Each member takes several steps at a time, so that it stays in the cache.
// adam.py has the plain form of this.
#include "backprop.h"

// Vectors of weights are padded with zeros to whole blocks.
struct Job {
    Network network;
    const Vec *scales, *anchors;   // anchors may be null
    const float *x, *y, *trust;    // [rows][inputs], [rows][outputs], [members][rows][outputs]
    Vec *weights, *mean, *square;  // [members][vectors]
    long members, rows, outputs, vectors, threads;
    float momentum, memory, decay, beta, low, high;
};

// Turns the heads' values into the slopes of the error in them.
static void error_slopes(const Job& job, const Block* y, const Block* trust, float share, Block* heads) {
    const bool has_variances = job.network.heads > job.outputs;
    for (long o = 0; o < job.outputs; o++)
        for (int n = 0; n < TILE; n++) {
            const Vec miss = heads[o][n] - y[o][n], pull = miss * trust[o][n];
            if (!has_variances) {
                heads[o][n] = 2 * share * pull;
                continue;
            }
            Vec& raw = heads[job.outputs + o][n];
            const float range = job.high - job.low;
            const Vec place = vec::sigmoid((4 * raw) / range), log_variance = job.low + range * place;
            const Vec precision = vec::exp(-log_variance);
            const Vec weight = trust[o][n] > 0 ? share * vec::exp(job.beta * log_variance) : Vec{};
            heads[o][n] = 2 * weight * pull * precision;
            raw = weight * (1 - pull * miss * precision) * 4 * place * (1 - place);
        }
}

// Copies the listed rows of `table` into the columns of `sheet`, and pads it with zeros.
static void gather(const float* table, int columns, const long long* rows, int count, Sheet& sheet) {
    if (count % PANEL) std::memset(sheet[count / PANEL], 0, columns * sizeof(Block));
    for (int i = 0; i < count; i++) {
        float* to = reinterpret_cast<float*>(sheet[i / PANEL]) + i % PANEL;
        for (int c = 0; c < columns; c++) to[c * PANEL] = table[rows[i] * columns + c];
    }
}

// Step s learns from the next counts[s] of `rows`, at rates[s]. `corrections` undo the moments' bias.
extern "C" void run(const Job* job_, int steps, const long long* rows, const int* counts,
                    const float* rates, const float* corrections) {
    const Job job = *job_;
    const Network& net = job.network;
    const int most_blocks = (*std::max_element(counts, counts + steps) + PANEL - 1) / PANEL;
#pragma omp parallel num_threads(std::min(job.threads, job.members))
    {
        Backprop backprop(net, most_blocks);
        Sheet x, y, trust, heads;
        x.reserve(net.inputs, most_blocks);
        for (Sheet* sheet : {&y, &trust, &heads}) sheet->reserve(net.heads, most_blocks);
        std::vector<Slot> theta(job.vectors), gradient(job.vectors);
        const float* w = reinterpret_cast<const float*>(theta.data());
#pragma omp for schedule(dynamic)
        for (long member = 0; member < job.members; member++) {
            const long own = member * job.vectors;
            Vec *weights = job.weights + own, *mean = job.mean + own, *square = job.square + own;
            for (long p = 0; p < job.vectors; p++) theta[p].v = weights[p] * job.scales[p];
            const long long* batch = rows;
            for (int s = 0; s < steps; batch += counts[s++]) {
                const int count = counts[s], blocks = (count + PANEL - 1) / PANEL;
                gather(job.x, net.inputs, batch, count, x);
                gather(job.y, job.outputs, batch, count, y);
                gather(job.trust + member * job.rows * job.outputs, job.outputs, batch, count, trust);
                backprop.forward(w, x, blocks, heads);
                for (int b = 0; b < blocks; b++)
                    error_slopes(job, y[b], trust[b], float(job.rows) / count, heads[b]);
                backprop.backward(w, x, heads, reinterpret_cast<float*>(gradient.data()));
                const float kept = 1 - rates[s] * job.decay, length = rates[s] * corrections[s];
                for (long p = 0; p < job.vectors; p++) {
                    Vec z = weights[p], slope = gradient[p].v * job.scales[p];
                    if (job.anchors) slope += 2 * (z - job.anchors[own + p]);
                    const Vec m = mean[p] = job.momentum * mean[p] + (1 - job.momentum) * slope;
                    const Vec v = square[p] = job.memory * square[p] + (1 - job.memory) * slope * slope;
                    weights[p] = z = (slope != 0 ? kept * z : z) - length * m / (vec::sqrt(v) + 1e-12f);
                    theta[p].v = z * job.scales[p];
                }
            }
        }
    }
}
