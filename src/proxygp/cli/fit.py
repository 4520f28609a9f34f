"""`proxygp fit`: regression on a table."""

from dataclasses import asdict

import pandas as pd
from sklearn.base import clone

from proxygp.cli.datasets import read_labelled
from proxygp.cli.job import Job
from proxygp.cli.models import model_settings
from proxygp.cli.schemas.tables import FitConfig
from proxygp.estimators.evaluation import hold_out, relevance, scores_by_target
from proxygp.estimators.regressor import PROXY_ROWS, Regressor
from proxygp.model.model import Model
from proxygp.reporting.diagnostics import draw_diagnostics
from proxygp.reporting.style import save_figure
from proxygp.storage import write_json


def run(config: FitConfig, job: Job) -> None:
    job.refuse_used_directory()
    model = Regressor(**asdict(model_settings(config, job)))
    data = read_labelled(config, job)
    Model(model, list(data.x), list(data.y))  # refuses settings that do not fit these columns
    split = hold_out(data.x, data.y, config.test_fraction, config.seed)
    (x_train, _), (x_test, y_test) = split
    with job.recording(job.describe(config)):
        print(f"Fitting on {len(x_train):,} rows, to score on {len(x_test):,} others.", flush=True)
        trial = clone(model).fit(*split.train)
        predictions = {
            "ensemble": trial.predict(x_test, return_std=True),
            "proxy_gp": trial.predict_proxy(x_test),
        }
        scores = {name: scores_by_target(y_test, *pair) for name, pair in predictions.items()}
        by_target = {t: {name: scores[name][t] for name in scores} for t in data.y.columns}
        for target, own in by_target.items():
            print(f"\n{target}\n{pd.DataFrame(own).T.to_string(float_format='{:.4g}'.format)}")

        print(f"\nFitting on all {len(data.x):,} rows.", flush=True)
        model.fit(data.x, data.y)
        model.columns_ = data.inputs.to_dict()
        model.save(job.directory / "model.pt")
        write_json(job.directory / "prior.json", model.prior_)

        changes = relevance(model, data.x, data.inputs.sources)
        for i, own in enumerate(by_target.values()):
            own["relevance"] = changes.iloc[:, i].to_dict()
        rows = {"rows": len(data.x), "held_out_rows": len(x_test)}
        rows["incomplete_rows"] = data.incomplete_rows
        rows["proxy_gp_rows"] = min(len(x_train), PROXY_ROWS)
        write_json(job.directory / "metrics.json", rows | {"targets": by_target})
        save_figure(
            draw_diagnostics(y_test, predictions, changes), job.directory / "diagnostics.png"
        )
    print(f"Results are in {job.directory}")
