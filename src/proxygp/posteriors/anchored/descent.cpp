// Rounds of preconditioned L-BFGS on the anchored loss. Each network takes a whole round at a time,
// so its history and curvature stay in the cache. lbfgs.py is the plain form of this.
#include "curvature.h"

constexpr int HISTORY = 20;
constexpr float ARMIJO = 1e-4f, BACKTRACK = 0.3f, CONVERGED = 1e-8f;

// Vectors of weights are padded with zeros to whole blocks, and so are vectors of rows.
struct Job {
    Network network;
    const Block *scales, *anchors, *x, *y, *trust;  // x is [blocks][inputs]; scales is per output
    Block *weights, *states;
    double* costs;
    const bool* stiff;  // for each output
    long networks, members, rows, threads;
    double neglected_share, rounding_share;
};

// What a network keeps between rounds. Its gradient, moves and gradient changes follow.
struct alignas(sizeof(Vec)) State {
    float length, scale, reciprocals[HISTORY];
    int pairs;
};
constexpr long STATE_BLOCKS = (sizeof(State) + sizeof(Block) - 1) / sizeof(Block);

extern "C" int state_blocks(int blocks) { return STATE_BLOCKS + (1 + 2 * HISTORY) * blocks; }

class Descent {
    const Job& job;
    const long size, blocks, row_blocks;
    Shallow shallow;
    Curvature curvature;
    Blocks memory, sample_memory;
    Block *theta, *move, *trial, *trial_gradient;
    // Of the network in hand:
    const Block *scales, *anchors, *y, *trust;
    Block *weights, *gradient, *moves, *changes;
    State* state;

    template <class Function>
    void each(Function function) const {
        for (long b = 0; b < blocks; b++) UNROLL for (int n = 0; n < TILE; n++) function(b, n);
    }

    float dot(const Block* u, const Block* v) const {
        Block sum = {};
        each([&](long b, int n) { sum[n] += u[b][n] * v[b][n]; });
        return lane_sum((sum[0] + sum[1]) + (sum[2] + sum[3]));
    }

    void add(Block* to, float share, const Block* v) const {
        each([=](long b, int n) { to[b][n] += share * v[b][n]; });
    }

    void unwhiten(const Block* point) {
        each([&](long b, int n) { theta[b][n] = point[b][n] * scales[b][n]; });
    }

    double loss(const Block* point, Block* slope) {
        unwhiten(point);
        const double error = shallow.squared_error(floats(theta), job.x, y, trust, row_blocks, floats(slope));
        Vec squares{};
        each([&](long b, int n) {
            const Vec drift = point[b][n] - anchors[b][n];
            squares += drift * drift;
            slope[b][n] = slope[b][n] * scales[b][n] + 2 * drift;
        });
        return error + total(squares);
    }

    bool estimate_curvature(const long long* sample, long count, bool dual, double cost) {
        const int inputs = job.network.inputs;
        Block *jacobian = curvature.start(size, count, dual), *root = sample_memory.get(inputs + 1);
        Block* x = root + 1;
        unwhiten(weights);
        for (long first = 0; first < count; first += PANEL, jacobian += size) {
            std::memset(root, 0, (inputs + 1) * sizeof(Block));
            for (long i = 0; i < std::min<long>(PANEL, count - first); i++) {
                const long row = sample[first + i];
                floats(root)[i] = std::sqrt(floats(trust)[row] * job.rows / count);
                for (int d = 0; d < inputs; d++)
                    floats(x + d)[i] = floats(job.x + row / PANEL * inputs + d)[row % PANEL];
            }
            shallow.jacobian(floats(theta), floats(scales), x, *root, jacobian);
        }
        return curvature.factorise([&](double trace) {
            return 1 + job.neglected_share * std::sqrt(cost / job.rows * trace) + job.rounding_share * trace;
        });
    }

    // The two-loop recursion.
    void choose_move(bool preconditioned) {
        const int last = state->pairs - 1, first = std::max(0, state->pairs - HISTORY);
        float alpha[HISTORY];
        each([&](long b, int n) { move[b][n] = -state->length * gradient[b][n]; });
        for (int pair = last; pair >= first; pair--) {
            const int s = pair % HISTORY;
            alpha[s] = state->reciprocals[s] * dot(moves + s * blocks, move);
            add(move, -alpha[s], changes + s * blocks);
        }
        if (preconditioned) curvature.divide(move);
        const float scale = preconditioned ? 0.5f : state->scale;
        each([&](long b, int n) { move[b][n] *= scale; });
        for (int pair = first; pair <= last; pair++) {
            const int s = pair % HISTORY;
            const float beta = state->reciprocals[s] * dot(changes + s * blocks, move);
            add(move, alpha[s] - beta, moves + s * blocks);
        }
    }

    // Keeps the last move, if the loss curves upwards along it.
    void remember() {
        Block* change = theta;
        each([&](long b, int n) { change[b][n] = trial_gradient[b][n] - gradient[b][n]; });
        const float product = dot(move, change), scale = product / dot(change, change);
        if (!(product > 1e-20f && scale > 0 && scale < 1e6f)) return;
        const int s = state->pairs++ % HISTORY;
        copy(moves + s * blocks, move), copy(changes + s * blocks, change);
        state->reciprocals[s] = 1 / product, state->scale = scale;
    }

    void copy(Block* to, const Block* from) const { std::memcpy(to, from, blocks * sizeof(Block)); }

    void restart() {
        state->pairs = 0, state->length = 1;
        state->scale = 0.1f / std::max(1.f, std::sqrt(dot(gradient, gradient)));
    }

public:
    explicit Descent(const Job& job)
        : job(job), size(job.network.size), blocks(panels_of(size)), row_blocks(panels_of(job.rows)),
          shallow(job.network), theta(memory.get(4 * blocks)), move(theta + blocks),
          trial(move + blocks), trial_gradient(trial + blocks) {}

    void select(long net) {
        scales = job.scales + net / job.members * blocks;
        anchors = job.anchors + net * blocks, weights = job.weights + net * blocks;
        y = job.y + net * row_blocks, trust = job.trust + net * row_blocks;
        Block* own = job.states + net * state_blocks(blocks);
        state = reinterpret_cast<State*>(own), gradient = own + STATE_BLOCKS;
        moves = gradient + blocks, changes = moves + HISTORY * blocks;
    }

    double start() {
        std::memset(gradient, 0, blocks * sizeof(Block));
        const double cost = loss(weights, gradient);
        restart();
        return cost;
    }

    // With a `sample` of rows, starts afresh from their curvature.
    double run(double cost, int steps, const long long* sample, long count, bool dual) {
        if (sample) restart();
        const bool preconditioned = sample && estimate_curvature(sample, count, dual, cost);
        std::memset(trial_gradient, 0, blocks * sizeof(Block));
        for (int step = 0; step < steps; step++) {
            choose_move(preconditioned);
            const float promised = dot(move, gradient);
            if (std::abs(promised) < CONVERGED * cost) break;
            each([&](long b, int n) { trial[b][n] = weights[b][n] + move[b][n]; });
            const double tried = loss(trial, trial_gradient);
            remember();
            if (tried <= cost + ARMIJO * std::min(0.f, promised)) {  // false for NaN
                copy(weights, trial), copy(gradient, trial_gradient);
                cost = tried, state->length = 1;
            } else {
                state->length *= BACKTRACK;
            }
        }
        return cost;
    }
};

template <class Function>
static void for_each_network(const Job& job, Function function) {
#pragma omp parallel num_threads(job.threads)
    {
        Descent descent(job);
#pragma omp for schedule(dynamic)
        for (long net = 0; net < job.networks; net++) {
            descent.select(net);
            job.costs[net] = function(descent, net);
        }
    }
}

extern "C" void start(const Job* job) {
    for_each_network(*job, [](Descent& descent, long) { return descent.start(); });
}

extern "C" void run(const Job* job, int steps, const long long* sample, int count, int dual) {
    for_each_network(*job, [=](Descent& descent, long net) {
        const bool stiff = job->stiff[net / job->members];
        return descent.run(job->costs[net], steps, stiff ? sample : nullptr, count, dual);
    });
}
