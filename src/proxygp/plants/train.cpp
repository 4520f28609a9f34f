// `Latent.run` and `Latent.gradients`. Arrays are laid out as they are there.
#include "maths.h"

struct Job {
    const float *outer, *inner, *start, *taps, *readings, *seeds;
    float *features, *gradients;
    int steps, members, batch, states, reads, outputs, units, sums;
    float bound;
};

// Four sums at once, since one would wait for its own additions.
INLINE Vec dot(const float* weights, size_t stride, const Vec* values, int count) {
    Vec sums[4] = {};
    int i = 0;
    for (; i + 4 <= count; i += 4) UNROLL for (int k = 0; k < 4; k++) sums[k] += weights[(i + k) * stride] * values[i + k];
    for (; i < count; i++) sums[0] += weights[i * stride] * values[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Each lane is one of the batch.
extern "C" void run(const Job& job) {
    const int n = job.states, taps = job.reads - n - 1, wide = job.reads + job.outputs + job.units;
    std::vector<Vec> z(wide), next(n);
    Vec *surprise = &z[job.reads], *units = surprise + job.outputs;
    z[job.reads - 1] = splat(1);
    for (int m = 0; m < job.members; m++) for (int first = 0; first < job.batch; first += LANES) {
        const int count = std::min(LANES, job.batch - first);
        const auto gather = [&](Vec* to, const float* from, size_t row, int size) {
            for (int i = 0; i < size; i++) for (int b = 0; b < LANES; b++) to[i][b] = from[(row + std::min(b, count - 1)) * size + i];
        };
        gather(z.data(), job.start, m * job.batch + first, n);
        for (size_t t = 0; t < size_t(job.steps); t++) {
            const size_t row = (t * job.members + m) * job.batch + first;
            gather(&z[n], job.taps, row, taps);
            gather(surprise, job.readings, row, job.outputs);
            for (int i = 0; i < job.outputs; i++) surprise[i] = surprise[i] == surprise[i] ? surprise[i] - z[i] : Vec{};
            for (int u = 0; u < job.units; u++) units[u] = dot(job.inner + (m * job.units + u) * job.reads, 1, z.data(), job.reads);
            for (int u = 0; u < job.units; u++) units[u] = vec::tanh(units[u]);
            for (int b = 0; b < count; b++) for (int i = 0; i < wide; i++) job.features[(row + b) * wide + i] = z[i][b];
            for (int i = 0; i < n; i++) next[i] = z[i] + dot(job.outer + (m * n + i) * wide, 1, z.data(), wide);
            for (int i = 0; i < n; i++) z[i] = vec::clamp(next[i], -job.bound, job.bound);
        }
    }
}

// Each lane is one of the sums. `pulls` holds their slopes by each step's next state and units.
extern "C" void gradients(const Job& job) {
    const int n = job.states, steps = job.steps, wide = job.reads + job.outputs + job.units;
    const size_t size = n * wide + job.units * job.reads, rows = job.members * job.batch;
    std::vector<Vec> pulls((n + job.units) * steps), now(n + job.units), before(n);
    std::vector<float> features(wide * steps);
    for (size_t row = 0; row < rows; row++) for (int first = 0; first < job.sums; first += LANES) {
        const int m = row / job.batch, count = std::min(LANES, job.sums - first);
        const float *outer = job.outer + m * n * wide, *inner = job.inner + m * job.units * job.reads;
        std::fill_n(now.begin(), n, Vec{});
        for (int t = steps - 1; t >= 0; t--) {
            const size_t at = t * rows + row;
            const float* z = job.features + at * wide;
            if (!first) for (int i = 0; i < wide; i++) features[i * steps + t] = z[i];
            for (int u = 0, i = wide - job.units; u < job.units; u++, i++) now[n + u] = (1 - z[i] * z[i]) * dot(outer + i, wide, now.data(), n);
            for (int i = 0; i < n + job.units; i++) pulls[i * steps + t] = now[i];
            for (int i = 0; i < n; i++) before[i] = now[i] + dot(outer + i, wide, now.data(), n) + dot(inner + i, job.reads, &now[n], job.units);
            for (int i = 0; i < job.outputs; i++) {
                before[i] += load(job.seeds + (at * job.outputs + i) * job.sums + first, count);
                if (!__builtin_isnan(job.readings[at * job.outputs + i])) before[i] -= dot(outer + job.reads + i, wide, now.data(), n);
            }
            std::copy(before.begin(), before.end(), now.begin());
        }
        float* result = job.gradients + (m * size * job.batch + row % job.batch) * job.sums + first;
        for (int i = 0; i < n + job.units; i++) for (int j = 0; j < (i < n ? wide : job.reads); j++, result += job.batch * job.sums)
            store(result, dot(&features[j * steps], 1, &pulls[i * steps], steps), count);
    }
}
