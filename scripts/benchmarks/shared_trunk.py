"""What five trunks of 3 × 128 cost at HalfCheetah's size: an update, and 10,000 planned points."""

from collections.abc import Callable
from functools import partial

import torch
from common import Results, parser
from planning import median_seconds

from proxygp.posteriors.anchored import Anchored
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows
from proxygp.settings import Settings

INPUTS, OUTPUTS, STEPS = 23, 17, 50


def main() -> None:
    results = Results(parser(__doc__, "shared_trunk").parse_args().output)
    torch.set_num_threads(1)
    torch.manual_seed(10)
    architecture = Architecture(
        "silu(depth=3, weight_variance=0.04, hidden_weight_variance=1)", INPUTS
    )
    priors = [Prior(architecture.fixed_values(), 0.01)] * OUTPUTS
    x = torch.randn(20_000, INPUTS).double()
    rows = Rows.of(x, x[:, :OUTPUTS].sin())
    for compiled in (True, False):
        if results.has(compiled=compiled):
            continue
        settings = Settings(
            shared=True, width=128, max_steps=STEPS, compiled=compiled, device="cpu"
        )
        posterior = Anchored(settings, architecture, OUTPUTS)
        few = rows.take(torch.arange(2000))
        posterior.condition(few, priors)
        paths = posterior.paths(5, torch.ones(OUTPUTS).double())
        jobs: dict[str, Callable[[], object]] = {
            f"{STEPS} steps, 2,000 rows": partial(posterior.condition, few, priors),
            f"{STEPS} steps, 20,000 rows": partial(posterior.condition, rows, priors),
            "10,000 points": partial(paths, torch.randn(5, INPUTS, 2000)),
        }
        for job, seconds in median_seconds(jobs, repeats=3).items():
            results.add({"compiled": compiled, "job": job, "milliseconds": 1000 * seconds})


if __name__ == "__main__":
    main()
