"""`proxygp active`: active learning against random acquisition, on a labelled table."""

from dataclasses import asdict
from typing import Any

import pandas as pd
from tqdm import tqdm

from proxygp import checks
from proxygp.cli.datasets import read_labelled
from proxygp.cli.job import Job
from proxygp.cli.models import model_settings
from proxygp.cli.schemas.decisions import ActiveConfig
from proxygp.cli.tracking import tracker_for
from proxygp.decisions.acquisition import MAX_COUNT
from proxygp.decisions.active_learning import labels_to_match, simulate
from proxygp.errors import InputError
from proxygp.estimators.evaluation import hold_out
from proxygp.estimators.regressor import Regressor
from proxygp.model.model import Model
from proxygp.reporting.curves import draw_active_learning
from proxygp.reporting.style import save_figure
from proxygp.reporting.tracker import round_metrics
from proxygp.tables import safe_text


def run(config: ActiveConfig, job: Job) -> None:
    job.refuse_used_directory()
    checks.whole_number("initial", config.initial, 2)
    checks.whole_number("count", config.count, 1, MAX_COUNT)
    checks.whole_number("rounds", config.rounds)
    model = Regressor(**asdict(model_settings(config, job)))
    data = read_labelled(config, job)
    Model(model, list(data.x), list(data.y))  # refuses settings that do not fit these columns
    split = hold_out(data.x, data.y, config.test_fraction, config.seed)
    rounds = _affordable_rounds(config, len(split.train[0]))
    origin = job.describe(config)
    tracker = tracker_for(config.wandb, job, origin)

    history: list[dict[str, Any]] = []
    with job.recording(origin) as record, tracker:
        steps = simulate(model, split, initial=config.initial, count=config.count, rounds=rounds)
        for rows in tqdm(steps, "round", rounds + 1, unit="round", disable=not job.runs_alone):
            history += rows
            table = pd.DataFrame(history)
            record.write(
                "rounds.csv", table.assign(target=table.target.map(safe_text)).to_csv(index=False)
            )
            tracker.log(rows[0]["labels"], round_metrics(rows))
        save_figure(draw_active_learning(table), job.directory / "learning_curve.png")
    for target, own in table.groupby("target", sort=False):
        labels = labels_to_match(own)
        outcome = f"reached it with {labels}" if labels else "did not reach it"
        print(
            f"{target}: random acquisition ended at RMSE {own.rmse.iloc[-1]:.4g} with "
            f"{own.labels.max()} labels. Active learning {outcome}."
        )
    print(f"Results are in {job.directory}")


def _affordable_rounds(config: ActiveConfig, pool: int) -> int:
    rounds = min(config.rounds, (pool - config.initial) // config.count)
    if rounds < 1:
        raise InputError(
            f"initial={config.initial} and count={config.count} need more than the {pool} rows "
            "that are not held out. Lower them."
        )
    if rounds < config.rounds:
        print(f"Note: The table has rows for only {rounds} of the {config.rounds} rounds.")
    return rounds
