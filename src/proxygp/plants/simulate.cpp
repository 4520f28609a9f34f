// `Follower._run`: each member steps its own run of the trajectories, a vector of them at a time.
#include <cstdint>

#include "maths.h"

struct Job {
    const float *outer, *inner, *gains;
    const int64_t* places;  // of the taps, among the rows of `inputs` at the first step
    const float *start, *readings, *inputs;
    float* result;
    int members, states, input_count, outputs, taps, units, steps, read, trajectories, kept;
    float bound;
};

INLINE Vec dot(const float* weights, const Slot* values, int count) {
    Vec even{}, odd{};
    for (int i = 0; i + 1 < count; i += 2) even += weights[i] * values[i].v, odd += weights[i + 1] * values[i + 1].v;
    return count % 2 ? even + odd + weights[count - 1] * values[count - 1].v : even + odd;
}

extern "C" void simulate(const Job& job) {
    const int n = job.states, reads = n + job.taps + 1, wide = reads + job.outputs + job.units;
    const int run = job.trajectories / job.members;
    const size_t row = job.trajectories;
    std::vector<Slot> own(2 * n), z(wide);
    Slot *surprise = &z[reads], *units = surprise + job.outputs;
    z[reads - 1].v = splat(1);
    for (int m = 0; m < job.members; m++)
        for (int first = m * run; first < (m + 1) * run; first += LANES) {
            const int count = std::min(LANES, (m + 1) * run - first);
            for (int i = 0; i < 2 * n; i++) own[i].v = splat(job.start[m * 2 * n + i]);
            for (size_t t = 0;; t++) {
                for (int i = 0; i < job.kept; i++) store(job.result + (t * job.kept + i) * row + first, own[i].v, count);
                if (t == size_t(job.steps)) break;
                std::copy_n(own.begin(), n, z.begin());
                for (int k = 0; k < job.taps; k++)
                    z[n + k].v = load(job.inputs + (t * job.input_count + job.places[k]) * row + first, count);
                for (int i = 0; i < job.outputs; i++) {
                    const float reading = t < size_t(job.read) ? job.readings[t * job.outputs + i] : __builtin_nanf("");
                    surprise[i].v = reading == reading ? reading - z[i].v : Vec{};
                }
                for (int u = 0; u < job.units; u++)
                    units[u].v = vec::tanh(dot(job.inner + (m * job.units + u) * reads, z.data(), reads));
                for (int i = 0; i < n; i++) {
                    const Vec change = dot(job.outer + (m * n + i) * wide, z.data(), wide);
                    own[i].v = vec::clamp(z[i].v + change + own[n + i].v, -job.bound, job.bound);
                    own[n + i].v += dot(job.gains + (m * n + i) * job.outputs, surprise, job.outputs);
                }
            }
        }
}
