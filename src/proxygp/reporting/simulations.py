"""A plant's free runs on held-out data, beside a linear model's: their scores and their picture."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from proxygp.plants.plant import Plant
from proxygp.plants.sheets import Run
from proxygp.reporting.style import BLUE, GREY, RED, literal, panels
from proxygp.rows import Z_95

_MODELS = {"plant": "best", "linear": "linear"}
_MOST_DRAWN = 1500


def simulated(plant: Plant, runs: list[Run], given: int) -> pd.DataFrame:
    """Columns are (output, quantity). The first rows of each run are given, and left empty."""
    frames = []
    for run in runs:
        columns: dict[tuple[str, str], Any] = {}
        for label, model in _MODELS.items():
            moments = plant.simulate(run.inputs, run.outputs.iloc[:given], True, model=model)
            for kind, values in zip(("mean", "std"), moments, strict=True):
                values[:given] = np.nan
                columns |= {
                    (n, f"{label}_{kind}"): v for n, v in zip(run.outputs, values.T, strict=True)
                }
        frames.append(pd.DataFrame(columns, run.outputs.index))
    return pd.concat(frames)


def scores(simulations: pd.DataFrame, runs: list[Run]) -> dict[str, dict[str, dict[str, float]]]:
    measured = pd.concat([run.outputs for run in runs])

    def of(name: str, label: str) -> dict[str, float]:
        errors = (measured[name] - simulations[name, f"{label}_mean"]).dropna()
        within = errors.abs() <= Z_95 * simulations[name, f"{label}_std"][errors.index]
        return {"rmse": float(np.sqrt((errors**2).mean())), "coverage": float(within.mean())}

    return {name: {label: of(name, label) for label in _MODELS} for name in measured}


def draw_simulations(simulations: pd.DataFrame, runs: list[Run]) -> Figure:
    """Each output and its errors, and then the inputs. A long record is cut."""
    inputs, measured = (pd.concat(parts) for parts in zip(*runs, strict=True))
    rows, results = measured.index[:_MOST_DRAWN], scores(simulations, runs)
    steps, heights = np.arange(len(rows)), [2, 1] * measured.shape[1] + [0.8] * inputs.shape[1]
    figure, axes = panels(
        len(heights), 1, (10, 0.8 + 1.2 * sum(heights)), sharex=True, height_ratios=heights
    )
    free = iter(axes[:, 0])
    for name in measured:
        own, y, axis, below = (
            simulations[name].loc[rows],
            measured[name][rows],
            next(free),
            next(free),
        )
        band = Z_95 * own.plant_std
        axis.plot(steps, y, color="black", lw=0.8, label="measured")
        for label, colour in (("linear", BLUE), ("plant", RED)):
            legend = f"{label}, RMSE {results[name][label]['rmse']:.3g}"
            axis.plot(steps, own[f"{label}_mean"], color=colour, lw=1, label=legend)
            below.plot(steps, y - own[f"{label}_mean"], color=colour, lw=0.8)
        shade = {"color": RED, "alpha": 0.2, "lw": 0}
        legend = f"95% band, covers {results[name]['plant']['coverage']:.0%}"
        axis.fill_between(
            steps, own.plant_mean - band, own.plant_mean + band, label=legend, **shade
        )
        below.fill_between(steps, -band, band, **shade)
        axis.set_ylabel(literal(name))
        below.set_ylabel("error")
        axis.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
    for name, axis in zip(inputs, free, strict=True):
        axis.step(steps, inputs[name][rows], where="post", color=GREY, lw=0.8)
        axis.set_ylabel(literal(name))
    cut = f" (the first {len(rows):,} of {len(measured):,})" * (len(rows) < len(measured))
    axes[-1, 0].set_xlabel(f"held-out step{cut}")
    return figure
