"""`proxygp predict`: every row of a table, with what the model expects of it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxygp.cli.job import Job
from proxygp.cli.schemas import PredictConfig
from proxygp.cli.sheets import open_sheet
from proxygp.estimators.classifier import Classifier
from proxygp.estimators.datasets import Candidates, read_candidates
from proxygp.estimators.regressor import Regressor
from proxygp.imports import named
from proxygp.storage import read_state
from proxygp.tables import render_csv

Columns = dict[str, NDArray[Any]]


def run(config: PredictConfig, job: Job) -> None:
    job.refuse_used_directory()
    model, data = open_model(config, job, Regressor, Classifier, gaps=True)
    with job.recording(job.describe(config)) as record:
        record.write("predictions.csv", render_csv(data.table, predicted_columns(model, data)))
    path = job.directory / "predictions.csv"
    print(f"Predicted {len(data.rows):,} of {len(data.table):,} rows: {path}")


def open_model(
    config: PredictConfig, job: Job, *classes: type[Regressor | Classifier], gaps: bool = False
) -> tuple[Any, Candidates]:
    """The saved model, and the rows of `data` that it can take."""
    kinds = {own.kind: own for own in classes}
    state = read_state(job.path(config.model), *kinds)
    for module in config.imports:
        named(module)
    model = kinds[state["kind"]].from_state(state, config.device, config.kernel.module)
    return model, read_candidates(model, open_sheet(config.data, config.read, job), gaps=gaps)


def predicted_columns(model: Regressor | Classifier, data: Candidates) -> Columns:
    """A value for every row of the table: NaN where the row is not among `data.rows`."""
    columns = _labels(model, data.x) if isinstance(model, Classifier) else _numbers(model, data.x)
    every = pd.DataFrame(columns, index=data.rows).reindex(range(len(data.table)))
    return {name: every[name].to_numpy() for name in columns}


def _numbers(model: Regressor, x: Any) -> Columns:
    names = model.model_.targets
    moments = np.reshape(model.predict(x, return_std=True), (2, -1, len(names)))
    interval = model.predict_quantiles(x, [0.025, 0.975]).reshape(-1, 2, len(names)).swapaxes(0, 1)
    return {
        f"{name}_{kind}": values[k, :, i]
        for kinds, values in ((("mean", "std"), moments), (("lower", "upper"), interval))
        for i, name in enumerate(names)
        for k, kind in enumerate(kinds)
    }


def _labels(model: Classifier, x: Any) -> Columns:
    classes, probabilities = model.classes_, model.predict_proba(x)
    name = model.model_.targets[-1].removesuffix(f"={classes[-1]}")
    return {f"{name}_label": classes.astype(object)[probabilities.argmax(1)]} | {
        f"{name}_probability_{label}": column
        for label, column in zip(classes, probabilities.T, strict=True)
    }
