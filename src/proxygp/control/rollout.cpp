// Rolls plans out through any posterior's compiled sample paths.
#include "vectors.h"

struct Rollout {
    PathFunction function;
    const void* context;
    const float *input_mean, *input_scale, *output_mean, *output_scale, *start, *actions;
    const int* angles;
    float* states;
    int dims, controls, angle_count, horizon, trajectories, paths, threads;
};

struct Row { Block v; };

// Follows `count` trajectories from `first` on, along one path.
static void follow(const Rollout& job, int first, int count, int path) {
    const int dims = job.dims, controls = job.controls, inputs = dims + controls + job.angle_count;
    const int vectors = (count + LANES - 1) / LANES;
    const long stride = job.trajectories;
    std::vector<Row> memory(2 * dims + inputs);
    Block *state = &memory[0].v, *change = state + dims, *x = change + dims;
    for (int d = 0; d < dims; d++)
        for (int n = 0; n < vectors; n++) state[d][n] = splat(job.start[d]);
    for (int t = 0; t < job.horizon; t++) {
        for (int n = 0; n < vectors; n++) {
            const int at = first + n * LANES, lanes = std::min(LANES, count - n * LANES);
            for (int d = 0; d < dims; d++) x[d][n] = state[d][n];
            for (int a = 0; a < controls; a++)
                x[dims + a][n] = load(job.actions + (t * controls + a) * stride + at, lanes);
            for (int k = 0; k < job.angle_count; k++)
                sin_cos(state[job.angles[k]][n], x[job.angles[k]][n], x[dims + controls + k][n]);
            for (int d = 0; d < inputs; d++)
                x[d][n] = (x[d][n] - job.input_mean[d]) * (1 / job.input_scale[d]);
        }
        job.function(job.context, path, x, change, vectors);
        for (int d = 0; d < dims; d++)
            for (int n = 0; n < vectors; n++) {
                state[d][n] += change[d][n] * job.output_scale[d] + job.output_mean[d];
                store(job.states + ((t + 1) * dims + d) * stride + first + n * LANES, state[d][n],
                      std::min(LANES, count - n * LANES));
            }
    }
}

// `actions` is [horizon][controls][trajectories]; fills states[1..horizon][dims][trajectories].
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
