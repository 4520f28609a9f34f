"""Peak memory of drawing many wide or deep networks, each case in a process of its own."""

import time
from typing import NamedTuple

import numpy as np
from common import Results, parser, with_peak_memory

import proxygp

TARGET_MB = 2000


class Case(NamedTuple):
    expression: str
    inputs: int
    points: int
    draws: int
    width: int


CASES = {
    "baseline": Case("erf", 1, 1, 1, 1),
    "many": Case("relu", 1, 100, 20_000, 1000),
    "wide": Case("erf", 1, 50, 10, 1_000_000),
    "widest": Case("erf * rbf + periodic", 1, 2, 1, 10_000_000),
    "many points": Case("(erf + erf) * relu + periodic", 2, 50_000, 2, 1000),
    "deep": Case("erf(depth=256, residual=true)", 2, 50, 2, 1000),
    "many and deep": Case("relu(depth=10, weight_variance=2)", 2, 20, 200, 500),
    "largest hidden matrix": Case("relu(depth=3)", 2, 100, 2, 10_000),
    "largest input matrix": Case("rbf(width_variance=100) * erf", 100, 8, 1, 1_000_000),
}


def draw(case: Case, seed: int) -> float:
    """Returns the seconds that it took."""
    x = np.random.default_rng(seed).normal(size=(case.points, case.inputs))
    architecture = proxygp.architecture(case.expression, case.inputs)
    started = time.perf_counter()
    if not architecture.sample(x, case.draws, case.width, seed).isfinite().all():
        raise RuntimeError(f"{case} overflowed.")
    return time.perf_counter() - started


def main() -> None:
    options = parser(__doc__, "sampling_memory")
    options.add_argument("--seed", type=int, default=10)
    arguments = options.parse_args()
    results = Results(arguments.output)
    for name, case in CASES.items():
        if not results.has(case=name):
            seconds, peak = with_peak_memory(draw, case, arguments.seed)
            results.add({"case": name, **case._asdict(), "seconds": seconds, "peak_mb": peak})
    print(f"Highest peak: {results.table().peak_mb.max():.0f} MB. Target: under {TARGET_MB} MB.")


if __name__ == "__main__":
    main()
