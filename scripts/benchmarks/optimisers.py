"""The anchored loss that each optimiser reaches in equal time, on 1400 cartpole transitions."""

import time
from collections.abc import Callable
from functools import partial

import torch
from common import Results, parser
from datasets import cartpole_transitions
from torch import Tensor

from proxygp import Regressor
from proxygp.control.dynamics import LearnedDynamics
from proxygp.posteriors.anchored.lbfgs import BatchedLBFGS, Objective
from proxygp.posteriors.anchored.training import train


def adam(objective: Objective, start: Tensor, seconds: float, rate: float) -> Tensor:
    """With a learning rate that falls to zero as the time runs out."""
    point = start.clone()
    optimiser, started = torch.optim.Adam([point]), time.perf_counter()
    while (left := 1 - (time.perf_counter() - started) / seconds) > 0:
        optimiser.param_groups[0]["lr"] = rate * left
        point.grad = objective(point)[1]
        optimiser.step()
    return point


def lbfgs(objective: Objective, start: Tensor, seconds: float) -> Tensor:
    optimiser, started = BatchedLBFGS(objective, start), time.perf_counter()
    while time.perf_counter() - started < seconds:
        optimiser.step()
    return optimiser.point


def main() -> None:
    results = Results(parser(__doc__, "optimisers").parse_args().output)
    torch.set_num_threads(1)
    rivals: dict[str, Callable[[Objective, Tensor, float], Tensor]] = {"L-BFGS": lbfgs}
    rivals |= {f"Adam {rate}": partial(adam, rate=rate) for rate in (0.01, 0.05, 0.2)}
    for seed in range(10, 15):
        if results.has(seed=seed):
            continue
        model = Regressor(seed=seed, calibrate=False, max_steps=1, tune_rows=300, device="cpu")
        LearnedDynamics(model, [2], angle_features=True).learn(*cartpole_transitions(1400, seed))
        ensemble, (x, y) = model.ensemble_, model.scaled_data()
        objective, start = ensemble.objective(x, y.mT[:, None]), ensemble.anchors.flatten(0, 1)
        ensemble.weights.copy_(ensemble.anchors)
        started = time.perf_counter()
        train(ensemble, x, y.mT[:, None], max_steps=200, tolerance=0)
        seconds = time.perf_counter() - started
        points = {"preconditioned L-BFGS": ensemble.weights.flatten(0, 1)}
        points |= {name: rival(objective, start, seconds) for name, rival in rivals.items()}
        for name, point in points.items():
            loss = float(objective(point)[0].log().mean().exp())  # outputs differ in scale
            results.add({"seed": seed, "optimiser": name, "seconds": seconds, "loss": loss})
    print(results.table().groupby("optimiser")[["seconds", "loss"]].mean())


if __name__ == "__main__":
    main()
