"""Figure 3.7: priors degenerate with depth, and residual connections only delay it."""

from itertools import product

import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure, SubFigure
from torch import Tensor
from torch.nn import functional

from proxygp.priors.architecture import Architecture, architecture
from proxygp.priors.units.layered import MAX_DEPTH
from proxygp.reporting.style import BLUE, GREY, LINE_STYLES, PALETTE, RED
from proxygp.runtime import stream_seed

DEPTHS = (1, 4, 16, 64)
WIDTH = 400
# A plain ReLU layer maps a variance k to BIAS + HIDDEN k / 2, which keeps k = 1. INPUT makes the
# first layer's k average 1 over [−1, 1].
INPUT, HIDDEN, BIAS = 2.7, 1.8, 0.1

_DRAWS = 4
_CLASS_COLOURS = ("#fbe3b5", "#7fb5d9", "#a8323a")
_PAIR = torch.tensor([[-1.0], [1.0]], dtype=torch.float64)
_LINE = torch.linspace(-1, 1, 61, dtype=torch.float64)
_SIDE = torch.linspace(-1, 1, 23, dtype=torch.float64)
_PLANE = torch.cartesian_prod(_SIDE, _SIDE)


def draw(seed: int) -> tuple[Figure, pd.DataFrame]:
    """Finite ReLU networks of growing depth, beside the kernel of infinitely wide ones."""
    figure = Figure(figsize=(8, 10.6), layout="constrained")
    grid = figure.add_gridspec(3, 1, height_ratios=(3.6, 3.6, 2.3))
    *blocks, bottom = (figure.add_subfigure(grid[row]) for row in range(3))
    tables = []
    for residual, block in zip((False, True), blocks, strict=True):
        tables += _draw_block(block, residual, seed)
    left, right = bottom.subplots(1, 2, width_ratios=(1.15, 1))
    tables += [_correlation_against_depth(left, residual) for residual in (False, True)]
    _state_variances(right)
    columns = ["panel", "residual", "depth", "draw", "x", "value"]
    table = pd.concat(tables, ignore_index=True)[columns]
    return figure, table.astype({"draw": "Int64"}).round(5)


def _prior(inputs: int, depth: int, residual: bool, output_variance: float = 1) -> Architecture:
    hidden = f"hidden_weight_variance={HIDDEN}, " if depth > 1 else ""
    return architecture(
        f"relu(depth={depth}, residual={residual}, weight_variance={INPUT / inputs}, {hidden}"
        f"bias_variance={BIAS}, output_variance={output_variance})",
        inputs,
    )


def _networks(x: Tensor, depth: int, residual: bool, draws: int, seed: int) -> Tensor:
    """Draws whose prior variance averages 1 over `x`, since residual layers can only add to it."""
    inputs = x.shape[1]
    with torch.no_grad():
        variance = float(_prior(inputs, depth, residual).kernel()(x, diag=True).mean())
    prior = _prior(inputs, depth, residual, 1 / variance)
    return prior.sample(x.float(), draws, WIDTH, stream_seed(seed, f"{inputs}-D", depth))


def _correlation(x: Tensor, depth: int, residual: bool) -> Tensor:
    """Of the first row of `x` with every row, at infinite width."""
    kernel = _prior(x.shape[1], depth, residual).kernel()
    with torch.no_grad():
        deviations = kernel(x, diag=True).sqrt()
        return kernel(x[:1], x).to_dense()[0] / (deviations[0] * deviations)


def _draw_block(block: SubFigure, residual: bool, seed: int) -> list[pd.DataFrame]:
    name = "With" if residual else "Without"
    block.suptitle(f"{name} residual connections", fontweight="bold", fontsize=11)
    top, low = block.subplots(2, len(DEPTHS) + 1)
    tables = []
    for depth, above, below in zip(DEPTHS, top, low, strict=False):
        above.set_title(f"Depth {depth}", fontsize=10)
        tables += [
            _regression(above, depth, residual, seed),
            _classes(below, depth, residual, seed),
        ]
    tables += [_kernel_on_line(top[-1], residual), _kernel_on_plane(low[-1], residual)]
    for axis in (*top, low[-1]):
        axis.set_xticks([-1, 0, 1])
        axis.tick_params(labelsize=8)
    for axis in top:
        axis.set_xlabel("$x$", labelpad=0, fontsize=9)
    for axis in top[1:-1]:
        axis.tick_params(labelleft=False)
    top[0].set_ylabel("1-D regression\n$f(x)$")
    low[0].set_ylabel("2-D classification\non $[-1, 1]^2$")
    block.align_ylabels([top[0], low[0]])
    return [table.assign(residual=residual) for table in tables]


def _regression(axis: Axes, depth: int, residual: bool, seed: int) -> pd.DataFrame:
    curves = _networks(_LINE[:, None], depth, residual, _DRAWS, seed)
    for curve, colour, style in zip(curves, PALETTE, LINE_STYLES, strict=False):
        axis.plot(_LINE, curve, color=colour, linestyle=style, linewidth=1.3)
    axis.set(xlim=(-1, 1), ylim=(-4.5, 4.5), yticks=[-3, 0, 3])
    return pd.concat(
        _rows("regression", depth, curve, x=_LINE.numpy(), draw=number)
        for number, curve in enumerate(curves, 1)
    )


def _classes(axis: Axes, depth: int, residual: bool, seed: int) -> pd.DataFrame:
    """Four classifiers, since one may lack boundaries by chance. A network gives each logit."""
    logits = _networks(_PLANE, depth, residual, _DRAWS * len(_CLASS_COLOURS), seed)
    # Interpolating the logits gives clean boundaries from a cheap grid.
    images = _as_image(logits).unflatten(0, (_DRAWS, -1))
    winners = functional.interpolate(images, 129, mode="bicubic", align_corners=True).argmax(1)
    for classes, (left, low) in zip(winners, product((0, 0.52), repeat=2), strict=True):
        tile = axis.inset_axes((left, low, 0.48, 0.48), xticks=[], yticks=[])
        tile.imshow(to_rgba_array(_CLASS_COLOURS)[classes.numpy()], origin="lower", aspect="auto")
    axis.set(frame_on=False, xticks=[], yticks=[])
    shares = functional.one_hot(winners).double().mean((1, 2)).amax(-1)
    return _rows("largest_class_share", depth, shares, draw=range(1, _DRAWS + 1))


def _kernel_on_line(axis: Axes, residual: bool) -> pd.DataFrame:
    tables = []
    for depth in (*DEPTHS, MAX_DEPTH):
        correlation = _correlation(_LINE[:, None], depth, residual)
        colour, thickness = ("black", 2) if depth == MAX_DEPTH else (GREY, 0.7)
        axis.plot(_LINE, correlation, color=colour, linewidth=thickness)
        tables.append(_rows("kernel_1d", depth, correlation, x=_LINE.numpy()))
    axis.text(-0.93, 0.04, f"thin:\ndepths\n1 to {DEPTHS[-1]}", fontsize=7.5, color=GREY)
    axis.set(xlim=(-1, 1), ylim=(0, 1.06), yticks=[0, 0.5, 1])
    axis.set_title(f"Kernel, depth {MAX_DEPTH}", fontsize=10)
    axis.set_ylabel("corr. with $x = -1$", fontsize=8.5)
    return pd.concat(tables)


def _kernel_on_plane(axis: Axes, residual: bool) -> pd.DataFrame:
    correlation = _correlation(_PLANE, MAX_DEPTH, residual)
    axis.imshow(
        _as_image(correlation).numpy(),
        cmap="gray",
        vmin=0,
        vmax=1.15,  # keeps a correlation of 1 apart from the paper
        origin="lower",
        extent=(-1, 1, -1, 1),
        aspect="auto",
    )
    note = f"least value\n{correlation.min():.3f}"
    axis.text(0, 0, note, ha="center", va="center", fontsize=8.5)
    axis.set_yticks([-1, 0, 1])
    axis.set_ylabel("corr. with $(-1, -1)$", fontsize=8.5)
    return _rows("kernel_2d_least", MAX_DEPTH, correlation.min()[None])


def _correlation_against_depth(axis: Axes, residual: bool) -> pd.DataFrame:
    depths = sorted({round(MAX_DEPTH ** (i / 16)) for i in range(17)})
    values = [float(_correlation(_PAIR, depth, residual)[1]) for depth in depths]
    label, colour, style = ("residual", RED, "--") if residual else ("plain", BLUE, "-")
    axis.plot(depths, values, color=colour, linestyle=style, label=label)
    axis.set_xscale("log")
    ticks = [*DEPTHS, MAX_DEPTH]
    axis.set_xticks(ticks, map(str, ticks))
    axis.minorticks_off()
    axis.set(xlim=(1, MAX_DEPTH), ylim=(0, 1.04), xlabel="Depth")
    axis.set_ylabel("corr. of $f(-1)$ and $f(1)$")
    axis.set_title("Correlation against depth", fontweight="bold", fontsize=11)
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False, loc="lower right")
    return pd.DataFrame(
        {"panel": "correlation", "residual": residual, "depth": depths, "value": values}
    )


def _state_variances(axis: Axes) -> None:
    lines = (
        f"Four draws a panel. ReLU, width $H$ = {WIDTH}, $D$ inputs.",
        rf"First layer: $\sigma^2_w$ = {INPUT} / $D$.",
        rf"Later layers: $\sigma^2_w$ = {HIDDEN} / $H$.  All: $\sigma^2_b$ = {BIAS}.",
        "Plain layers then keep the mean variance at 1.",
        "Residual layers raise it, so each panel's output",
        "variance is set to give $f$ a mean variance of 1.",
        "Where correlations reach 1, all draws are multiples",
        "of one curve: flat if plain, V-shaped if residual.",
        "Each tile's class is the largest of three networks.",
        "Kernels are for infinite width, as correlations.",
    )
    axis.text(0.02, 1, "\n".join(lines), va="top", fontsize=8.5, linespacing=1.5)
    axis.set_axis_off()


def _as_image(values: Tensor) -> Tensor:
    """Values on the plane, with x₁ across and x₂ up."""
    return values.unflatten(-1, (len(_SIDE), len(_SIDE))).mT


def _rows(panel: str, depth: int, values: Tensor, **columns: object) -> pd.DataFrame:
    return pd.DataFrame({"panel": panel, "depth": depth, "value": values.tolist(), **columns})
