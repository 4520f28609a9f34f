"""Figure 3.11: what each architecture believes before it sees any data."""

import pandas as pd
import torch
from matplotlib.figure import Figure

from proxygp.priors.architecture import architecture
from proxygp.reporting.style import BLUE, RED, panels
from proxygp.runtime import stream_seed

WIDTH = 1000

_ERF = "erf(weight_variance=10, bias_variance=10)"
_PERIODIC = "periodic(period=1.5, width_variance=0.3, output_variance=3)"

# Each row of the picture: its heading, then its two panels' names and expressions.
ROWS = (
    ("Basic", {"ReLU": "relu", "RBF": "rbf(width_variance=0.05, output_variance=5)"}),
    ("Basic", {"ERF": _ERF, "Periodic": _PERIODIC}),
    (
        "Sums",
        {"Leaky ReLU + periodic": f"leaky_relu + {_PERIODIC}", "ReLU + ERF": f"relu + {_ERF}"},
    ),
    ("Products", {"ReLU × periodic": f"relu * {_PERIODIC}", "ReLU × ReLU": "relu * relu"}),
    (
        "Nested",
        {
            "(ERF + ERF) × ReLU": f"(erf + {_ERF}) * relu",
            "(ReLU × ReLU) + periodic": f"(relu * relu) + {_PERIODIC}",
        },
    ),
)


def draw(seed: int) -> tuple[Figure, pd.DataFrame]:
    """Two finite networks from each of ten priors."""
    figure, axes = panels(len(ROWS), 2, (7, 8.6), sharex=True)
    x = torch.linspace(-3, 3, 241, dtype=torch.float64)
    curves = []
    for row, (heading, expressions) in zip(axes, ROWS, strict=True):
        row[0].set_ylabel(heading, fontweight="bold")
        for axis, (name, expression) in zip(row, expressions.items(), strict=True):
            networks = architecture(expression, 1).sample(x, 2, WIDTH, stream_seed(seed, name))
            for number, (f, colour, style) in enumerate(
                zip(networks, (RED, BLUE), ("-", "--"), strict=True), 1
            ):
                axis.plot(x, f, color=colour, linestyle=style)
                curve = {"panel": name, "draw": number}
                curves.append(pd.DataFrame(curve | {"x": x.numpy(), "f": f.numpy()}))
            axis.set_title(name, fontsize=11)
            axis.margins(x=0)
    for axis in axes[-1]:
        axis.set_xlabel("$x$")
    figure.align_ylabels(axes[:, 0])
    figure.suptitle(f"Two prior draws $f(x)$ of each architecture, at width {WIDTH}")
    return figure, pd.concat(curves, ignore_index=True).round(4)
