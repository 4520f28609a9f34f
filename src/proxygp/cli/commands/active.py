"""`proxygp active`: chosen rows against random ones, on a table whose results are known."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import pandas as pd
from tqdm import tqdm

from proxygp import checks
from proxygp.cli.job import Job
from proxygp.cli.models import model_settings
from proxygp.cli.schemas import ActiveConfig
from proxygp.cli.sheets import open_labelled, open_sheet
from proxygp.cli.tracking import tracker_for
from proxygp.decisions.active_learning import outcome, simulate
from proxygp.decisions.campaign import Campaign
from proxygp.decisions.experiments import check_request, finished_settings
from proxygp.errors import InputError
from proxygp.estimators.datasets import split_rows
from proxygp.estimators.regressor import Regressor
from proxygp.model.model import Model
from proxygp.reporting.searches import draw_active_learning, draw_replay
from proxygp.reporting.style import save_figure
from proxygp.reporting.tracker import round_metrics
from proxygp.settings import CONFIG_KEYS
from proxygp.tables import safe_text
from proxygp.tables.sheet import Sheet

Round = list[dict[str, Any]]

_FOR_LEARNING = {key.partition(".")[0] for key in CONFIG_KEYS.values()} - {"seed", "device"}
_FOR_LEARNING |= {"preset", "test_fraction", "split", "groups"}


def run(config: ActiveConfig, job: Job) -> float:
    """The score is the chosen rows' last held-out RMSE, or the best value that they found."""
    job.refuse_used_directory()
    check_request(config.goal, config.count)
    checks.whole_number("initial", config.initial, 2)
    checks.whole_number("rounds", config.rounds)
    score = (_learn if config.goal == "learn" else _optimise)(config, job)
    print(f"Results are in {job.directory}")
    return score


def _learn(config: ActiveConfig, job: Job) -> float:
    model = Regressor(**asdict(model_settings(config, job)))
    data = open_labelled(config, job, gaps=False, labels=False)
    Model(model, list(data.x), list(data.y))  # refuses settings that do not fit these columns
    _, split = split_rows(data, config.split, config.test_fraction, config.seed)
    rounds = _affordable_rounds(
        config, data.sheet, len(split.train[0]), "rows that are not held out"
    )
    steps = simulate(model, split, initial=config.initial, count=config.count, rounds=rounds)
    table = _recorded(config, job, steps, rounds, round_metrics, draw_active_learning)
    for target, own in table.groupby("target", sort=False):
        print(f"{target}: {outcome(own, split.test[1][target])}")
    return _last(table, "rmse")


def _optimise(config: ActiveConfig, job: Job) -> float:
    checks.whole_number("seed", config.seed, 0, checks.MAX_SEED)
    sheet = open_sheet(config.data, config.read, job)
    keys = (override.partition("=")[0] for override in job.overrides)
    if unused := [key for key in keys if key.partition(".")[0] in _FOR_LEARNING]:
        sheet.say(
            f"goal={config.goal} has its own model and no test rows. Unused: {', '.join(unused)}."
        )
    x, values = finished_settings(sheet, config.target, config.features, config.drop)
    target = values.name
    campaign = Campaign(x, values, config.goal, config.seed, config.initial)
    if len(campaign.values) < len(x):
        sheet.say(
            f"Repeats are averaged, which leaves {len(campaign.values):,} of {len(x):,} rows."
        )
    rounds = _affordable_rounds(config, sheet, len(campaign.values), "different settings")
    steps = (
        [row | {"target": target} for row in rows] for rows in campaign.replay(config.count, rounds)
    )
    table = _recorded(config, job, steps, rounds, _search_metrics, draw_replay)
    print(f"{target}: {campaign.outcome()}")
    return _last(table, "best")


def _last(table: pd.DataFrame, score: str) -> float:
    return float(table.pivot_table(score, "labels", "strategy")["active"].iloc[-1])


def _recorded(
    config: ActiveConfig,
    job: Job,
    steps: Iterator[Round],
    rounds: int,
    metrics: Callable[[Round], dict[str, Any]],
    draw: Callable[[pd.DataFrame], Any],
) -> pd.DataFrame:
    origin = job.describe(config)
    tracker = tracker_for(config.wandb, job, origin)
    history: Round = []
    with job.recording(origin) as record, tracker:
        for rows in tqdm(steps, "round", rounds + 1, unit="round", disable=not job.runs_alone):
            history += rows
            table = pd.DataFrame(history)
            record.write(
                "rounds.csv", table.assign(target=table.target.map(safe_text)).to_csv(index=False)
            )
            tracker.log(rows[0]["labels"], metrics(rows))
        save_figure(draw(table), job.directory / "learning_curve.png")
    return table


def _search_metrics(rows: Round) -> dict[str, Any]:
    scores = {f"{s}/{row['strategy']}": row[s] for row in rows for s in ("best", "top_found")}
    return {"labels": rows[0]["labels"]} | scores


def _affordable_rounds(config: ActiveConfig, sheet: Sheet, pool: int, what: str) -> int:
    rounds = min(config.rounds, (pool - config.initial) // config.count)
    if rounds < 1:
        raise InputError(
            f"initial={config.initial} and count={config.count} need more than the {pool} {what}. "
            "Lower them."
        )
    if rounds < config.rounds:
        sheet.say(f"The table has rows for only {rounds} of the {config.rounds} rounds.")
    return rounds
