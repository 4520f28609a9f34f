"""A plant's free runs on held-out data, with their scores, and its step responses."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from proxygp.plants.plant import Plant
from proxygp.plants.responses import Response
from proxygp.plants.sampling import Run
from proxygp.reporting.style import BLUE, GREY, RED, band, literal, panels
from proxygp.rows import Z_95

_MODELS = {"plant": "best", "linear": "linear"}
_MOST_DRAWN = 1500


def simulated(plant: Plant, runs: list[Run], given: int) -> pd.DataFrame:
    """Columns are (output, quantity). The first rows of each run are given, and left empty."""
    frames = []
    for run in runs:
        columns: dict[tuple[str, str], Any] = {}
        for label, model in _MODELS.items():
            measured = run.inputs if plant.channels.disturbances.names else None
            moments = plant.simulate(
                run.inputs, run.outputs.iloc[:given], True, disturbances=measured, model=model
            )
            for kind, values in zip(("mean", "std"), moments, strict=True):
                values[:given] = np.nan
                columns |= {
                    (n, f"{label}_{kind}"): v for n, v in zip(run.outputs, values.T, strict=True)
                }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def scores(simulations: pd.DataFrame, runs: list[Run]) -> dict[str, dict[str, dict[str, float]]]:
    measured = pd.concat([run.outputs for run in runs], ignore_index=True)

    def of(name: str, label: str) -> dict[str, float]:
        errors = (measured[name] - simulations[name, f"{label}_mean"]).dropna()
        within = errors.abs() <= Z_95 * simulations[name, f"{label}_std"][errors.index]
        return {"rmse": float(np.sqrt((errors**2).mean())), "coverage": float(within.mean())}

    return {name: {label: of(name, label) for label in _MODELS} for name in measured}


def draw_simulations(simulations: pd.DataFrame, runs: list[Run]) -> Figure:
    """Each output and its errors, and then the inputs. A long record is cut."""
    inputs, measured = (pd.concat(parts, ignore_index=True) for parts in zip(*runs, strict=True))
    rows, results = measured.index[:_MOST_DRAWN], scores(simulations, runs)
    steps, heights = np.arange(len(rows)), [2, 1] * measured.shape[1] + [0.8] * inputs.shape[1]
    figure, axes = panels(
        len(heights), 1, (10, 0.8 + 1.2 * sum(heights)), sharex=True, height_ratios=heights
    )
    free = iter(axes[:, 0])
    for name in measured:
        own, y = simulations[name].loc[rows], measured[name][rows]
        axis, below, half = next(free), next(free), Z_95 * own.plant_std
        axis.plot(steps, y, color="black", lw=0.8, label="measured")
        for label, colour in (("linear", BLUE), ("plant", RED)):
            legend = f"{label}, RMSE {results[name][label]['rmse']:.3g}"
            axis.plot(steps, own[f"{label}_mean"], color=colour, lw=1, label=legend)
            below.plot(steps, y - own[f"{label}_mean"], color=colour, lw=0.8)
        shade = {"color": RED, "alpha": 0.2, "lw": 0}
        legend = f"95% band, covers {results[name]['plant']['coverage']:.0%}"
        axis.fill_between(
            steps, own.plant_mean - half, own.plant_mean + half, label=legend, **shade
        )
        below.fill_between(steps, -half, half, **shade)
        axis.set_ylabel(literal(name))
        below.set_ylabel("error")
        axis.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
    for name, axis in zip(inputs, free, strict=True):
        axis.step(steps, inputs[name][rows], where="post", color=GREY, lw=0.8)
        axis.set_ylabel(literal(name))
    cut = f" (the first {len(rows):,} of {len(measured):,})" * (len(rows) < len(measured))
    axes[-1, 0].set_xlabel(f"held-out step{cut}")
    return figure


def described(response: Response) -> str:
    gain = "no gain, as it does not settle"
    if response.gain is not None:
        gain = f"gain {response.gain:.3g} ± {float(f'{Z_95 * response.std[-1]:.2g}'):g}"
    if response.delay is None:
        return f"{gain}, and no clear effect"
    settling = "" if response.settling is None else f", settles in {response.settling:g}"
    return f"{gain}, delay {response.delay:g}{settling}"


def draw_responses(responses: dict[str, dict[str, Response]], timed: bool) -> Figure:
    """A column for each input, and a row for each output."""
    columns, rows = len(responses), len(next(iter(responses.values())))
    figure, axes = panels(rows, columns, (max(6, 4 * columns), 0.6 + 2.3 * rows), sharex="col")
    for column, (driver, own) in zip(axes.T, responses.items(), strict=True):
        ends = [1.5 * r.settling for r in own.values() if r.settling]
        for axis, (name, r) in zip(column, own.items(), strict=True):
            shown = r.times <= max([*ends, 10 * r.times[1]] if ends else [r.times[-1] / 6])
            mean, half = r.mean[shown], Z_95 * r.std[shown]
            axis.axhline(0, color=GREY, lw=0.5)
            band(axis, r.times[shown], mean, mean - half, mean + half, RED)
            axis.set_title(described(r), fontsize="small")
            axis.set_ylabel(literal(name))
        column[-1].set_xlabel(literal(f"{'time' if timed else 'rows'} since {driver} rose by 1"))
    figure.suptitle("Step responses, with 95% bands")
    return figure
