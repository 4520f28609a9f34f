// Rolls plans out through any posterior's compiled sample paths. rollouts.py explains the terms.
#include <cstdint>

#include "vectors.h"

struct Compiled {
    PathFunction function;
    const void* context;
};

struct Rollout {
    Compiled own, rivals;
    const float *input_mean, *input_scale, *output_mean, *output_scale, *stretch, *precision;
    const float* actions;
    const int64_t* angles;
    float *states, *rewards, *doubt;  // the last two may be null
    int dims, controls, angle_count, horizon, trajectories, paths, widens, doubt_every, threads;
};

struct Row { Block v; };

// Follows `count` trajectories from `first` on, along one path.
static void follow(const Rollout& job, int first, int count, int path) {
    const int dims = job.dims, controls = job.controls, inputs = dims + controls + job.angle_count;
    const int outputs = dims + (job.rewards != nullptr), vectors = (count + LANES - 1) / LANES;
    const long stride = job.trajectories;
    const auto lanes = [&](int n) { return std::min(LANES, count - n * LANES); };
    std::vector<Row> memory(dims + 2 * outputs + inputs);
    Block *state = &memory[0].v, *y = state + dims, *rival = y + outputs, *x = rival + outputs;
    for (int d = 0; d < dims; d++)
        for (int n = 0; n < vectors; n++)
            state[d][n] = load(job.states + d * stride + first + n * LANES, lanes(n));
    Block doubt;
    for (int t = 0; t < job.horizon; t++) {
        for (int n = 0; n < vectors; n++) {
            const int at = first + n * LANES;
            for (int d = 0; d < dims; d++) x[d][n] = state[d][n];
            for (int a = 0; a < controls; a++)
                x[dims + a][n] = load(job.actions + (t * controls + a) * stride + at, lanes(n));
            for (int k = 0; k < job.angle_count; k++)
                sin_cos(state[job.angles[k]][n], x[job.angles[k]][n], x[dims + controls + k][n]);
            for (int d = 0; d < inputs; d++)
                x[d][n] = (x[d][n] - job.input_mean[d]) * (1 / job.input_scale[d]);
        }
        job.own.function(job.own.context, path, x, y, vectors);
        const bool doubts = job.doubt && t % job.doubt_every == 0, compares = doubts || job.widens;
        if (compares)
            job.rivals.function(job.rivals.context, (path + 1) % job.paths, x, rival, vectors);
        for (int n = 0; n < vectors; n++) {
            const int at = first + n * LANES;
            Vec squares{};
            for (int d = 0; d < outputs; d++) {
                if (compares) {
                    const Vec gap = y[d][n] - rival[d][n];
                    y[d][n] += job.stretch[d] * gap;
                    squares += job.precision[d] * gap * gap;
                }
                y[d][n] = y[d][n] * job.output_scale[d] + job.output_mean[d];
            }
            for (int d = 0; d < dims; d++) {
                state[d][n] += y[d][n];
                store(job.states + ((t + 1) * dims + d) * stride + at, state[d][n], lanes(n));
            }
            if (job.rewards) store(job.rewards + t * stride + at, y[dims][n], lanes(n));
            if (doubts) doubt[n] = squares;
            if (job.doubt) store(job.doubt + t * stride + at, doubt[n], lanes(n));
        }
    }
}

// `actions` is [horizon][controls][trajectories]; from states[0], fills states[1..horizon][dims][trajectories].
// Path p carries the p-th run of ⌈trajectories / paths⌉ trajectories.
extern "C" void rollout(const Rollout* job) {
    const int paths = job->paths, block = TILE * LANES;
    const int share = (job->trajectories + paths - 1) / paths;
    const int blocks = (share + block - 1) / block;
#pragma omp parallel for num_threads(job->threads) schedule(dynamic)
    for (int task = 0; task < paths * blocks; task++) {
        const int path = task % paths, first = path * share + task / paths * block;
        const int count = std::min({first + block, (path + 1) * share, job->trajectories}) - first;
        if (count > 0) follow(*job, first, count, path);
    }
}
