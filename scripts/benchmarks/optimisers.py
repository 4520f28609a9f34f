"""The anchored loss that each optimiser reaches in equal time, on 1400 cartpole transitions."""

import time
from collections.abc import Callable
from functools import partial

import torch
from common import Results, parser
from datasets import cartpole_transitions
from torch import Tensor

from proxygp.model.model import Model
from proxygp.posteriors.anchored import Anchored
from proxygp.posteriors.anchored.descent import descent
from proxygp.posteriors.anchored.loss import Loss
from proxygp.posteriors.anchored.training import ROUND, train_on_all_rows, train_on_minibatches
from proxygp.posteriors.networks import Networks
from proxygp.settings import Settings


def cartpole_model(seed: int) -> Model:
    states, actions, after = cartpole_transitions(1400, seed)
    angle = states[:, 2:3]
    x = torch.cat([states[:, [0, 1, 3]], angle.sin(), angle.cos(), actions], 1)
    settings = Settings(seed=seed, calibrate=False, max_steps=1, tune_rows=300, device="cpu")
    model = Model(settings, [f"x{i}" for i in range(6)], [f"y{i}" for i in range(4)])
    model.learn(x, after - states)
    return model


def losses(model: Model) -> list[Loss]:
    """One for each output, so that the shared trunk's Adam can train the same networks."""
    rows, posterior, result = model.scaled_rows(), model.posterior, []
    assert isinstance(posterior, Anchored)
    for i, prior in enumerate(model.priors()):
        networks = Networks(posterior.architecture, model.settings.width, [prior], posterior.device)
        y = rows.y[:, i].float().expand(1, model.settings.members, -1)
        trust = torch.full_like(y, 1 / prior.noise)
        result.append(Loss(networks, posterior.anchors[i, None], rows.x.float(), y, trust))
    return result


def preconditioned(loss: Loss, steps: int) -> Tensor:
    return train_on_all_rows(loss, loss.anchors, Settings(max_steps=steps, tolerance=0))[0]


def lbfgs(loss: Loss, steps: int) -> Tensor:
    optimiser = descent(loss, loss.anchors, stiff=torch.tensor([False]))
    optimiser.run(steps, torch.arange(0))
    return optimiser.weights()


def adam(loss: Loss, steps: int) -> Tensor:
    return train_on_minibatches(loss, loss.anchors, Settings(max_steps=steps))[0]


def timed(
    optimiser: Callable[[Loss, int], Tensor], parts: list[Loss], steps: int
) -> dict[str, float]:
    started = time.process_time()
    points = [optimiser(loss, steps) for loss in parts]
    seconds = time.process_time() - started
    costs = torch.cat([loss.with_gradient(at)[0] for loss, at in zip(parts, points, strict=True)])
    return {"seconds": seconds, "loss": float(costs.log().mean().exp())}  # outputs differ in scale


def main() -> None:
    results = Results(parser(__doc__, "optimisers").parse_args().output)
    torch.set_num_threads(1)
    for seed in range(10, 15):
        if results.has(seed=seed):
            continue
        run = partial(timed, parts=losses(cartpole_model(seed)))
        ours = run(preconditioned, steps=200)
        results.add({"seed": seed, "optimiser": "preconditioned L-BFGS"} | ours)
        for name, rival in (("L-BFGS", lbfgs), ("minibatch Adam", adam)):
            run(rival, steps=1)  # compiles
            steps = round(2 * ROUND * ours["seconds"] / run(rival, steps=2 * ROUND)["seconds"])
            results.add({"seed": seed, "optimiser": name} | run(rival, steps=steps))
    print(results.table().groupby("optimiser")[["seconds", "loss"]].mean())


if __name__ == "__main__":
    main()
