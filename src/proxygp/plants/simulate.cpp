// `Follower._run`: each member steps its own run of the trajectories, a few vectors at a time.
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

template <int T> struct Tile { Vec v[T]; };
#define EACH UNROLL for (int k = 0; k < T; k++)

template <int T> INLINE Tile<T> dot(const float* weights, const Tile<T>* values, int count) {
    Tile<T> sum{};
    for (int i = 0; i < count; i++) EACH sum.v[k] += weights[i] * values[i].v[k];
    return sum;
}

// The `count` trajectories from `first` on, of which only the last vector may be partly filled.
template <int T> static void follow(const Job& job, int m, int first, int count) {
    const int n = job.states, reads = n + job.taps + 1, wide = reads + job.outputs + job.units;
    const size_t row = job.trajectories;
    const auto filled = [&](int k) { return k + 1 < T ? LANES : count - k * LANES; };
    std::vector<Tile<T>> own(2 * n), z(wide);
    Tile<T> *surprise = &z[reads], *units = surprise + job.outputs;
    EACH z[reads - 1].v[k] = splat(1);
    for (int i = 0; i < 2 * n; i++) EACH own[i].v[k] = splat(job.start[m * 2 * n + i]);
    for (size_t t = 0;; t++) {
        for (int i = 0; i < job.kept; i++)
            EACH store(job.result + (t * job.kept + i) * row + first + k * LANES, own[i].v[k], filled(k));
        if (t == size_t(job.steps)) return;
        std::copy_n(own.begin(), n, z.begin());
        for (int i = 0; i < job.taps; i++)
            EACH z[n + i].v[k] = load(job.inputs + (t * job.input_count + job.places[i]) * row + first + k * LANES, filled(k));
        for (int i = 0; i < job.outputs; i++) {
            const float reading = t < size_t(job.read) ? job.readings[t * job.outputs + i] : __builtin_nanf("");
            EACH surprise[i].v[k] = reading == reading ? reading - z[i].v[k] : Vec{};
        }
        for (int u = 0; u < job.units; u++) {
            const Tile<T> sum = dot(job.inner + (m * job.units + u) * reads, z.data(), reads);
            EACH units[u].v[k] = vec::tanh(sum.v[k]);
        }
        for (int i = 0; i < n; i++) {
            const Tile<T> change = dot(job.outer + (m * n + i) * wide, z.data(), wide);
            const Tile<T> push = dot(job.gains + (m * n + i) * job.outputs, surprise, job.outputs);
            EACH own[i].v[k] = vec::clamp(z[i].v[k] + change.v[k] + own[n + i].v[k], -job.bound, job.bound);
            EACH own[n + i].v[k] += push.v[k];
        }
    }
}

extern "C" void simulate(const Job& job) {
    const int run = job.trajectories / job.members;
    for (int m = 0; m < job.members; m++) {
        int first = m * run, end = first + run;
        for (; end - first >= TILE * LANES; first += TILE * LANES) follow<TILE>(job, m, first, TILE * LANES);
        for (; first < end; first += LANES) follow<1>(job, m, first, std::min(LANES, end - first));
    }
}
