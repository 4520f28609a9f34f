"""`proxygp suggest`: what to measure next, to improve a model or to find the best setting."""

import math
from typing import Any

import numpy as np
import pandas as pd

from proxygp.cli.bounds import read_bounds, read_limits
from proxygp.cli.commands.predict import open_model, predicted_columns
from proxygp.cli.job import Job
from proxygp.cli.schemas import SuggestConfig
from proxygp.cli.sheets import open_sheet
from proxygp.decisions.active_learning import most_informative
from proxygp.decisions.domains import keys
from proxygp.decisions.experiments import Experiments, check_request, from_model, from_tables
from proxygp.decisions.optimizer import Optimizer
from proxygp.decisions.space import Choice, Point, Range
from proxygp.errors import InputError
from proxygp.estimators.regressor import Regressor
from proxygp.reporting.searches import draw_search
from proxygp.reporting.style import save_figure
from proxygp.tables import render_csv, safe_text


def run(config: SuggestConfig, job: Job) -> None:
    job.refuse_used_directory()
    check_request(config.goal, config.count)
    count = (_learn if config.goal == "learn" else _optimise)(config, job)
    print(f"Picked {count} rows, the best first: {job.directory / 'suggestions.csv'}")


def _learn(config: SuggestConfig, job: Job) -> int:
    for key in ("measured", "target", "features", "drop", "space", "limits"):
        if getattr(config, key) is not None:
            raise InputError(f"{key}= is for finding the best setting. Add goal=min or goal=max.")
    if missing := [key for key in ("data", "model") if getattr(config, key) is None]:
        raise InputError(f"Give {' and '.join(f'{key}=...' for key in missing)}")
    model, data = open_model(config, job, Regressor)
    if config.count > len(data.rows):
        raise InputError(
            f"count={config.count} is more than the {len(data.rows)} complete rows of "
            f"{data.table.source}. Lower it, or add candidates."
        )
    with job.recording(job.describe(config)) as record:
        rows = data.rows[most_informative(model.model_, model.inputs(data.x), config.count)]
        added = {name: values[rows] for name, values in predicted_columns(model, data).items()}
        added[f"source_{data.table.unit}"] = np.array(data.table.lines)[rows]
        record.write("suggestions.csv", render_csv(data.table, added, rows.tolist()))
    return len(rows)


def _experiments(config: SuggestConfig, job: Job) -> Experiments:
    if config.model is None:
        bounds = read_bounds("space", config.space, job), read_limits(config.limits, job)
        measured, pool = (
            None if path is None else open_sheet(path, config.read, job)
            for path in (config.measured, config.data)
        )
        columns = {key: getattr(config, key) for key in ("target", "features", "drop")}
        return from_tables(measured, pool, *bounds, **columns)
    if config.data is None:
        raise InputError("model= needs data=CANDIDATES. To search ranges, give measured= instead.")
    for key in ("measured", "features", "drop", "space", "limits"):
        if getattr(config, key) is not None:
            raise InputError(f"model= and {key}= do not go together. Give measured=, not model=.")
    return from_model(*open_model(config, job, Regressor), config.target)


def _optimise(config: SuggestConfig, job: Job) -> int:
    lab = _experiments(config, job)
    search = Optimizer(
        lab.space.inputs,
        config.goal,
        config.seed,
        candidates=lab.candidates,
        feasible=lab.in_space if lab.declared else None,
        limits=lab.limits,
    )
    if len(lab.done):
        outcomes = {name: lab.results[name] for name in lab.limits}
        search.tell(lab.done, lab.results[lab.target], **outcomes)
    search.reserve(lab.running)
    inputs = lab.space.inputs
    if lab.candidates is None:
        print("Searching", *(f"{n}: {_described(own)}" for n, own in inputs.items()), sep="\n  ")
    points = search.ask(config.count)
    if lab.candidates is None:
        points = [{n: _rounded(inputs[n], value) for n, value in p.items()} for p in points]
    with job.recording(job.describe(config)) as record:
        record.write("suggestions.csv", _as_csv(lab, search, points))
        if len(lab.done):
            figure = draw_search(search, lab.space, points, lab.target)
            save_figure(figure, job.directory / "progress.png")
            print(_best_so_far(search, lab.target))
    return len(points)


def _as_csv(lab: Experiments, search: Optimizer, points: list[Point]) -> str:
    forecasts = {lab.target: np.array(search.predict(points))} | search.predict_limits(points)
    added = {
        f"{name}_{kind}": np.array([float(f"{value:.6g}") for value in values])
        for name, forecast in forecasts.items()
        for kind, values in zip(("mean", "std", "chance"), forecast, strict=False)
    }
    if lab.candidates is None or lab.table is None:
        frame = pd.concat([pd.DataFrame(points), pd.DataFrame(added)], axis=1)
        frame = frame.map(lambda cell: safe_text(cell) if isinstance(cell, str) else cell)
        return str(frame.rename(columns=safe_text).to_csv(index=False, lineterminator="\n"))
    known = keys(lab.space.coordinates(lab.candidates.to_dict("records")))
    rows = lab.candidates.index[[known.index(key) for key in keys(lab.space.coordinates(points))]]
    added[f"source_{lab.table.unit}"] = np.array(lab.table.lines)[rows]
    return render_csv(lab.table, added, rows.tolist())


def _best_so_far(search: Optimizer, target: str) -> str:
    try:
        point, value = search.best
    except InputError:
        return "No experiment has yet given a result within the space and the limits."
    shown = (f"{n} = {v if isinstance(v, str) else format(v, 'g')}" for n, v in point.items())
    return f"Best so far, by the model: {target} = {value:g} at {', '.join(shown)}"


def _described(own: Range | Choice) -> str:
    if isinstance(own, Choice):
        return ", ".join(map(str, own.levels))
    steps = f" in steps of {own.step:g}" if own.step else ""
    part = "" if own.total is None else f", part of a total of {own.total:g}"
    return f"{own.low:g} to {own.high:g}{steps}{part}{', on a log scale' * own.log}"


def _rounded(own: Range | Choice, value: Any) -> Any:
    """To a thousandth of the range or finer, which a person can set."""
    if isinstance(own, Choice) or own.step:
        return value
    width = min(value, own.high - own.low) if own.log else own.high - own.low
    return min(max(round(value, 3 - math.floor(math.log10(width))), own.low), own.high)
