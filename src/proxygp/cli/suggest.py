"""`proxygp suggest`: the candidate rows to measure next."""

import numpy as np

from proxygp import checks
from proxygp.cli.datasets import read_candidates
from proxygp.cli.job import Job
from proxygp.cli.predict import predicted_columns
from proxygp.cli.schemas.decisions import SuggestConfig
from proxygp.decisions.acquisition import MAX_COUNT, most_informative
from proxygp.errors import InputError
from proxygp.estimators.regressor import Regressor
from proxygp.tables import render_csv


def run(config: SuggestConfig, job: Job) -> None:
    job.refuse_used_directory()
    checks.whole_number("count", config.count, 1, MAX_COUNT)
    model = Regressor.load(job.path(config.model), config.device)
    data = read_candidates(model, config, job)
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
    print(f"Picked {config.count} rows, the best first: {job.directory / 'suggestions.csv'}")
