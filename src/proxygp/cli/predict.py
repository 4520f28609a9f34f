"""`proxygp predict`: every row of a table, with a mean and a standard deviation per target."""

import numpy as np

from proxygp.cli.datasets import Candidates, read_candidates
from proxygp.cli.job import Job
from proxygp.cli.schemas.tables import PredictConfig
from proxygp.estimators.base import Array
from proxygp.estimators.regressor import Regressor
from proxygp.tables import render_csv


def run(config: PredictConfig, job: Job) -> None:
    job.refuse_used_directory()
    model = Regressor.load(job.path(config.model), config.device)
    data = read_candidates(model, config, job)
    with job.recording(job.describe(config)) as record:
        record.write("predictions.csv", render_csv(data.table, predicted_columns(model, data)))
    print(
        f"Predicted {len(data.rows):,} of {len(data.table):,} rows: "
        f"{job.directory / 'predictions.csv'}"
    )


def predicted_columns(model: Regressor, data: Candidates) -> dict[str, Array]:
    """A value for every row of the table: NaN where the row is incomplete."""
    names = model.model_.targets
    results = np.full((2, len(data.table), len(names)), np.nan)
    results[:, data.rows] = np.reshape(model.predict(data.x, return_std=True), (2, -1, len(names)))
    return {
        f"{name}_{kind}": results[k, :, i]
        for i, name in enumerate(names)
        for k, kind in enumerate(("mean", "std"))
    }
