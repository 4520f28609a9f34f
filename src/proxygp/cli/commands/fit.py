"""`proxygp fit`: regression or classification on a table."""

from dataclasses import asdict
from statistics import fmean
from typing import Any

import pandas as pd
from sklearn.base import clone

from proxygp.cli.job import Job
from proxygp.cli.models import model_settings
from proxygp.cli.schemas import FitConfig
from proxygp.cli.sheets import open_labelled
from proxygp.estimators import evaluation
from proxygp.estimators.classifier import Classifier
from proxygp.estimators.datasets import Labelled, split_rows
from proxygp.estimators.regressor import Regressor
from proxygp.model.proxy_view import PROXY_ROWS
from proxygp.reporting.diagnostics import draw_diagnostics
from proxygp.reporting.settings import override_key
from proxygp.reporting.style import save_figure
from proxygp.settings import CONFIG_KEYS, Settings
from proxygp.storage import write_json

_KERNELS_SHOWN = 5


def run(config: FitConfig, job: Job) -> float:
    """The score is the held-out negative log likelihood, averaged over the targets."""
    job.refuse_used_directory()
    settings = model_settings(config, job)
    data = open_labelled(config, job, gaps=True, labels=True)
    model = _classifier(settings, job) if data.has_labels else Regressor(**asdict(settings))
    model.check_settings(list(data.x))
    kind, split = split_rows(data, config.split, config.test_fraction, config.seed)
    trained, held = len(split.train[0]), len(split.test[0])
    with job.recording(job.describe(config)):
        print(f"Fitting on {trained:,} rows, to score on {held:,} others.", flush=True)
        compare: Any = (
            evaluation.compare_guesses if data.has_labels else evaluation.compare_forecasts
        )
        results = compare(_fitted(model, data, split.train[0].index), split)
        scores = {
            t: {name: one.scores() for name, one in own.items()} for t, own in results.items()
        }
        for target, own in scores.items():
            text = pd.DataFrame(own, dtype=float).T.to_string(float_format="{:.4g}".format)
            print(f"\n{target}\n{text}")

        print(f"\nFitting on all {len(data.x):,} rows.", flush=True)
        model = _fitted(model, data, data.x.index)
        model.columns_ = data.inputs.to_dict()
        model.save(job.directory / "model.pt")
        write_json(job.directory / "prior.json", model.prior_)
        _say_choices(model)

        changes = evaluation.relevance(model, data.x, data.inputs.sources)
        for i, own in enumerate(scores.values()):
            own["relevance"] = changes.iloc[:, i].to_dict()
        summary = {
            "rows": len(data.x),
            "held_out_rows": held,
            "incomplete_rows": len(data.sheet.table) - len(data.x),
            "rows_with_gaps": int(data.x.isna().any(axis=1).sum()),
            "proxy_gp_rows": min(trained, PROXY_ROWS),
            "split": kind,
        }
        write_json(job.directory / "metrics.json", summary | {"targets": scores})
        effect = evaluation.effects(model, data.x)
        figure = draw_diagnostics(results, changes, data.inputs, effect)
        save_figure(figure, job.directory / "diagnostics.png")
    print(f"Results are in {job.directory}")
    loss = "log_loss" if data.has_labels else "nll"
    return fmean(own["ensemble"][loss] for own in scores.values())


def _classifier(settings: Settings, job: Job) -> Classifier:
    """With its own defaults, wherever the config still holds the regressor's."""
    given = {override_key(override) for override in job.overrides}
    own = {
        name: value
        for name, value in Classifier().get_params().items()
        if getattr(settings, name) == getattr(Settings, name) != value
        and given.isdisjoint((name, CONFIG_KEYS[name]))
    }
    return Classifier(**asdict(settings) | own)


def _fitted(template: Regressor | Classifier, data: Labelled, rows: pd.Index) -> Any:
    y = data.y.iloc[rows, 0] if data.has_labels else data.y.iloc[rows]
    groups = None if data.groups is None else data.groups[rows]
    return clone(template).fit(data.x.iloc[rows], y, groups=groups)


def _say_choices(model: Regressor | Classifier) -> None:
    if ranking := model.prior_.get("search"):
        print("\nkernel=auto, the best first, allowing for size (prior.json lists more):")
        print("  evidence  on rows  expression")
        for entry in ranking[:_KERNELS_SHOWN]:
            print(f"{entry['evidence']:10.1f}  {entry['rows']:7,}  {entry['kernel']}")
    if isinstance(model, Regressor) and model.likelihood == "auto":
        for target, name in model.likelihood_.items():
            print(f"likelihood=auto chose {name} for {target}.")
