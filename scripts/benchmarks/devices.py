"""A table's ensemble on a GPU and on one CPU thread, at several sizes. Tuning is left out."""

import time

import torch
from common import Results, parser

from proxygp import Regressor

INPUTS, STEPS = 10, 100
SIZES = [  # rows, width, members
    *((rows, 50, 5) for rows in (300, 3000, 30_000)),
    *((rows, 200, 10) for rows in (300, 3000)),
    *((rows, 1000, 10) for rows in (300, 3000)),
]


def fit_seconds(rows: int, width: int, members: int, device: str) -> float:
    x = torch.randn(rows, INPUTS, generator=torch.Generator().manual_seed(10))
    y = (x[:, 0] * x[:, 1]).sin() + x[:, 2]
    model = Regressor(
        prior="default", width=width, members=members, device=device, max_steps=STEPS, tolerance=0
    )
    started = time.perf_counter()
    model.fit(x, y).predict(x[:10])
    return time.perf_counter() - started


def main() -> None:
    results = Results(parser(__doc__, "devices").parse_args().output)
    torch.set_num_threads(1)
    for device in ("cpu", "cuda"):
        fit_seconds(*SIZES[0], device)  # loads the kernels
    for size in SIZES:
        key = dict(zip(("rows", "width", "members"), size, strict=True))
        if not results.has(**key):
            results.add(key | {device: fit_seconds(*size, device) for device in ("cpu", "cuda")})


if __name__ == "__main__":
    main()
