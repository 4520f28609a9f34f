"""`proxygp identify`: a model of a plant, from a log."""

import warnings
from functools import partial
from statistics import fmean

from proxygp import checks
from proxygp.cli.job import Job
from proxygp.cli.schemas import IdentifyConfig
from proxygp.cli.sheets import open_sheet
from proxygp.errors import InputError
from proxygp.plants.arrays import read_logs
from proxygp.plants.plant import Plant
from proxygp.plants.sampling import Run, common_period
from proxygp.plants.sheets import read_runs, split_last
from proxygp.reporting.simulations import (
    described,
    draw_responses,
    draw_simulations,
    scores,
    simulated,
)
from proxygp.reporting.style import save_figure
from proxygp.storage import write_json
from proxygp.tables import render_csv


def run(config: IdentifyConfig, job: Job) -> float:
    """The score is the held-out RMSE, averaged over the outputs."""
    plant = Plant(config.seed, config.prior)
    checks.positive("test_fraction", config.test_fraction, below=1)
    checks.whole_number("given", config.given)
    job.refuse_used_directory()
    sheet = open_sheet(config.data, config.read, job)
    runs, period = read_runs(sheet, config.inputs, config.outputs, config.time, config.disturbances)
    measured = sheet.find("disturbances", config.disturbances)
    if config.test is None:
        train, test = split_last(runs, config.test_fraction)
    else:
        sheet, (inputs, outputs) = open_sheet(config.test, config.read, job), map(list, runs[0])
        train, (test, other) = runs, read_runs(sheet, inputs, outputs, config.time)
        common_period([own for own in (period, other) if own])
        test = [
            Run(run.inputs.set_axis(inputs, axis=1), run.outputs.set_axis(outputs, axis=1))
            for run in test
        ]
    read_logs(*_frames(train or runs, measured))
    given, test = _usable(test, config.given)
    fit = partial(plant.fit, period=period, progress=job.runs_alone)

    with job.recording(job.describe(config)) as record:
        print(f"Fitting on {_rows(train):,} rows, to simulate {_rows(test):,} others.", flush=True)
        with warnings.catch_warnings(action="ignore"):  # they are printed as notes
            simulations = simulated(fit(*_frames(train, measured)), test, given)
            results = scores(simulations, test)
            _say(results, plant)
            if config.test is None:
                print(f"Fitting on all {_rows(runs):,} rows.", flush=True)
                fit(*_frames(runs, measured))
        sheet.say(*plant.notes_)
        plant.save(job.directory / "plant.pt")
        rows = [row for run in test for row in run.outputs.index]
        added = {"_".join(key): simulations[key].to_numpy() for key in sorted(simulations)}
        record.write("simulation.csv", render_csv(sheet.table, added, rows))
        responses = plant.responses()
        summary = {
            "rows": _rows(runs),
            "held_out_rows": _rows(test),
            "given_rows": given,
            "longest_free_run": max(len(run.inputs) for run in test) - given,
            "period": period,
            "linear_wins": plant.linear_wins_,
            "notes": plant.notes_,
            "outputs": results,
            "responses": {
                u: {y: r.figures for y, r in own.items()} for u, own in responses.items()
            },
        }
        write_json(job.directory / "metrics.json", summary)
        save_figure(draw_simulations(simulations, test), job.directory / "simulation.png")
        save_figure(draw_responses(responses, period is not None), job.directory / "responses.png")
    for driver, own in responses.items():
        for name, response in own.items():
            print(f"From {driver} to {name}: {described(response)}.")
    print(f"Results are in {job.directory}")
    return fmean(own["plant"]["rmse"] for own in results.values())


def _usable(test: list[Run], given: int) -> tuple[int, list[Run]]:
    """A short test is given fewer rows. A run needs a whole reading among them, and one after."""
    given = max(1, min(given, max((len(run.inputs) for run in test), default=0) // 3))
    read = [run.outputs.notna().all(axis=1) for run in test]
    kept = [
        r
        for r, own in zip(test, read, strict=True)
        if own.iloc[:given].any() and own.iloc[given:].any()
    ]
    if not kept:
        raise InputError("The held-out rows have too few readings to score. Hold out more.")
    return given, kept


def _say(results: dict[str, dict[str, dict[str, float]]], plant: Plant) -> None:
    for name, own in results.items():
        ours, linear = own["plant"], own["linear"]
        print(
            f"{name}: RMSE {ours['rmse']:.3g}, and the 95% band covers {ours['coverage']:.0%}. "
            f"A linear model has {linear['rmse']:.3g}."
            + " The linear model wins here."
            * (linear["rmse"] < ours["rmse"])
        )
    if plant.linear_wins_:
        print("The linear model wins within the training rows, so the plant simulates with it.")


def _frames(runs: list[Run], measured: list[str]) -> tuple[object, object, object]:
    """The inputs, the outputs and the disturbances."""
    inputs, outputs = [r.inputs.drop(columns=measured) for r in runs], [r.outputs for r in runs]
    return inputs, outputs, [run.inputs[measured] for run in runs] if measured else None


def _rows(runs: list[Run]) -> int:
    return sum(len(run.inputs) for run in runs)
