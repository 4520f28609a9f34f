"""What each architecture costs to plan with and to fit, per hidden unit and against `erf`."""

from dataclasses import replace
from functools import partial

import torch
from common import Results, parser
from planning import START, median_seconds, trained_agent

from proxygp.model.model import Model
from proxygp.posteriors.anchored import Anchored

KERNELS = ("erf", "erf + relu", "erf*relu", "cosine", "cosine(smoothness=1.5)", "tanh", "silu")


def fit(model: Model, noise: float) -> None:
    """Fifty steps from the anchors."""
    posterior = Anchored(model.settings, model.posterior.architecture, len(model.targets))
    posterior.condition(model.scaled_rows(), [replace(p, noise=noise) for p in model.priors()])


def main() -> None:
    results = Results(parser(__doc__, "hidden_units").parse_args().output)
    if results.has(kernel="erf"):
        return
    torch.set_num_threads(1)
    jobs, units = {}, {}
    for kernel in KERNELS:
        agent = trained_agent(kernel=kernel, standardize=True, max_steps=50, tune_rows=20)
        assert agent.dynamics is not None
        model = agent.dynamics.model
        units[kernel] = model.settings.width * len(model.posterior.architecture.atoms)
        jobs[kernel, "plan"] = partial(agent.act, START.numpy())
        jobs[kernel, "noisy fit"] = partial(fit, model, noise=0.02)
        jobs[kernel, "clean fit"] = partial(fit, model, noise=1e-4)  # which is preconditioned
    medians = median_seconds(jobs, repeats=5)
    for (kernel, job), seconds in medians.items():
        ratio = seconds / units[kernel] / (medians["erf", job] / units["erf"])
        row = {"kernel": kernel, "job": job, "hidden_units": units[kernel]}
        results.add(row | {"milliseconds": 1000 * seconds, "per_unit_against_erf": ratio})


if __name__ == "__main__":
    main()
