"""Figure 3.8: tune a GP, transfer its prior to a BNN, and carry on as data arrives."""

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import minimize
from torch import Tensor

from proxygp.posteriors.anchored import Anchored
from proxygp.priors.architecture import architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.reporting.style import BLUE, RED, legend_below, panels
from proxygp.rows import Rows
from proxygp.runtime import stream
from proxygp.settings import Settings

WIDTH, MEMBERS = 50, 10
NOISE_VARIANCE = 0.001

_ERF = architecture("erf", input_dim=1)


def draw(seed: int) -> tuple[Figure, pd.DataFrame]:
    """The four steps. The noise level is known, so the panels differ in prior and data alone."""
    x, y = _observe([(-1.5, -0.7), (0.2, 0.8)], 8, stream(seed, "first rows"))
    x_new, y_new = _observe([(-2, 0), (0, 2)], 15, stream(seed, "later rows"))
    x_all, y_all = torch.cat([x, x_new]), torch.cat([y, y_new])
    grid = torch.linspace(-2, 2, 161, dtype=torch.float64)[:, None]

    fixed, tuned = _tied_prior(100, 1), _tune_tied(x, y)
    settings = Settings(seed=seed, width=WIDTH, members=MEMBERS, device="cpu", compiled=False)
    ensemble = Anchored(settings, _ERF, outputs=1)
    steps = (
        ("Start: a GP with a fixed prior", fixed, None, x, y),
        ("Step 1: tune the GP's prior", tuned, None, x, y),
        ("Step 2: build a BNN with that prior", tuned, ensemble, x, y),
        ("Step 3: keep training as data grows", tuned, ensemble, x_all, y_all),
    )

    figure, axes = panels(2, 2, (8, 6.78), sharex=True, sharey=True)
    tables = []
    for step, (title, prior, bnn, inputs, targets) in enumerate(steps):
        axis, proxy = axes.flat[step], ProxyGP(_ERF, prior, inputs, targets)
        if bnn is None:
            mean, std = proxy.predict(grid)
        else:
            bnn.condition(Rows.of(inputs, targets[:, None]), [prior])
            mean, variance, noise = bnn.moments(grid).output(0)
            std = (variance + noise).sqrt()
        facts = {
            "first_layer_variance": float(prior.values["erf.weight_variance"]),
            "output_variance": float(prior.values["erf.output_variance"]),
            "log_marginal_likelihood": proxy.log_marginal_likelihood(),
        }
        details = _describe(**facts, is_bnn=bnn is not None)
        axis.set_title(f"{title}\n{details} on {len(inputs)} rows", fontsize=10)
        _plot(axis, grid, mean, std, inputs, targets, len(x))
        for series, columns in (
            ("prediction", {"x": grid[:, 0].numpy(), "y": mean.numpy(), "std": std.numpy()}),
            ("data", {"x": inputs[:, 0].numpy(), "y": targets.numpy()}),
        ):
            tables.append(pd.DataFrame({"step": step, **facts, "series": series, **columns}))

    for bottom, left in zip(axes[-1], axes[:, 0], strict=True):
        bottom.set_xlabel("$x$")
        left.set_ylabel("$y$")
    legend_below(figure, 5)
    figure.suptitle(
        f"ERF units, noise variance {NOISE_VARIANCE}. "
        f"The BNN is {MEMBERS} anchored networks of width $H$ = {WIDTH}.",
        fontsize=11,
    )
    return figure, pd.concat(tables, ignore_index=True).round(4)


def _truth(x: Tensor) -> Tensor:
    return 1 + 0.5 * x[:, 0] + 0.6 * (2 * x[:, 0]).sin()


def _observe(
    intervals: list[tuple[float, float]], rows_each: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    low, high = torch.tensor(intervals, dtype=torch.float64).mT
    shares = torch.rand(rows_each, len(intervals), generator=generator, dtype=torch.float64)
    x = (low + (high - low) * shares).reshape(-1, 1)
    noise = torch.randn(len(x), generator=generator, dtype=torch.float64)
    return x, _truth(x) + NOISE_VARIANCE**0.5 * noise


def _tied_prior(first_layer: float, output: float) -> Prior:
    variances = {"weight_variance": first_layer, "bias_variance": first_layer}
    variances["output_variance"] = output
    values = {f"erf.{k}": torch.tensor([v], dtype=torch.float64) for k, v in variances.items()}
    return Prior(values, NOISE_VARIANCE)


def _tune_tied(x: Tensor, y: Tensor) -> Prior:
    """The thesis ties σ²_w1 to σ²_b1. That leaves two unknowns, few enough for a direct search."""

    def cost(logs: np.ndarray) -> float:
        return -ProxyGP(_ERF, _tied_prior(*np.exp(logs)), x, y).log_marginal_likelihood()

    result = minimize(cost, [1, 1], method="Nelder-Mead", options={"xatol": 1e-3})
    return _tied_prior(*np.exp(result.x))


def _describe(
    first_layer_variance: float,
    output_variance: float,
    log_marginal_likelihood: float,
    is_bnn: bool,
) -> str:
    per_unit, whose = (r"\,/\,H", "proxy's ") if is_bnn else ("", "")
    return (
        rf"$\sigma^2_{{w1}} = \sigma^2_{{b1}} = {first_layer_variance:.3g}$,  "
        rf"$\sigma^2_{{w2}} = {output_variance:.3g}{per_unit}$"
        f"\n{whose}log marginal likelihood ${log_marginal_likelihood:.1f}$"
    )


def _plot(
    axis: Axes, grid: Tensor, mean: Tensor, std: Tensor, x: Tensor, y: Tensor, n: int
) -> None:
    """The first `n` rows are the ones that tuning saw."""
    low, high = mean - 2 * std, mean + 2 * std
    axis.plot(grid, mean, color=BLUE, label="mean")
    axis.fill_between(grid[:, 0], low, high, color=BLUE, alpha=0.25, lw=0, label="± 2 s.d.")
    axis.plot(grid, _truth(grid), ":", color="black", linewidth=1, label="truth")
    axis.plot(x[:n], y[:n], "o", color="black", markersize=3.5, label="first data")
    axis.plot(x[n:], y[n:], "x", color=RED, markersize=4.5, label="later data")
    axis.set(xlim=(-2, 2), ylim=(-0.8, 3), xticks=range(-2, 3))
