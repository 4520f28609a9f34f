"""`proxygp figure`: redraws a figure of the thesis from scratch."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from joblib import cpu_count
from tqdm import tqdm

from proxygp import checks
from proxygp.cli.commands import train
from proxygp.cli.job import Job
from proxygp.cli.launch.resources import share_of_machine
from proxygp.cli.launch.stopping import resume_advice
from proxygp.cli.launch.workers import run_apart
from proxygp.cli.resuming import continued
from proxygp.cli.schemas import FigureConfig, TrainConfig, typed
from proxygp.errors import InputError
from proxygp.reporting.figures import depth, gallery, learning, toy
from proxygp.reporting.run_record import read_record
from proxygp.reporting.runs import read_run
from proxygp.reporting.study import Study
from proxygp.reporting.style import save_figure

_FROM_SEED = {"3.7": depth.draw, "3.8": toy.draw, "3.11": gallery.draw}
_VARIANTS = {
    "prior=default": ("prior", {"name": "default"}),
    "prior=tuned": ("prior", {"name": "tuned"}),
    "planner.dynamics=true": ("planner", {"dynamics": "true"}),
}


def run(config: FigureConfig, job: Job) -> None:
    # Hydra reads an unquoted 3.10 as the number 3.1.
    config.name = "3.10" if config.name == "3.1" else config.name
    checks.one_of("name", config.name, ("3.7", "3.8", "3.10", "3.11"))
    checks.whole_number("seed", config.seed, 0, checks.MAX_SEED)
    if config.resume is None:
        job.refuse_used_directory()
        origin = job.describe(config)
    else:
        job = replace(job, directory=job.path(config.resume), hydra={})
        origin = continued(read_record(job.directory, "figure")["origin"], config, job)
        config, job = typed(FigureConfig, origin["config"]), job.continuing(origin)

    runs = [] if config.name in _FROM_SEED else _training_runs(config, job)
    picture = job.directory / f"figure_{config.name.replace('.', '_')}.png"
    advice = resume_advice(f"figure name={config.name}", job) if runs else nullcontext()
    with advice, job.recording(origin) as record:
        if runs:
            study = _trained(runs, config.threads or 1, job.directory)
            figure, numbers = learning.draw(*study.tasks.values())
            record.write("differences.csv", study.tables()["differences"].to_csv(index=False))
            print(study.report())
        else:
            figure, numbers = _FROM_SEED[config.name](config.seed)
        save_figure(figure, picture, picture.with_suffix(".pdf"))
        record.write(f"{picture.stem}.csv", numbers.to_csv(index=False, float_format="%.6g"))
    print(f"Wrote {picture}, with a PDF and a CSV")


def _trained(runs: list[tuple[TrainConfig, Job]], threads: int, root: Path) -> Study:
    workers = max(1, min(len(runs), cpu_count() // threads))
    finished = run_apart([partial(_train, *own) for own in runs], workers, root)
    for _ in tqdm(finished, "runs", len(runs), unit="run"):
        pass
    return Study([read_run(job.directory) for _, job in runs], metric="training")


def _training_runs(config: FigureConfig, job: Job) -> list[tuple[TrainConfig, Job]]:
    if not config.seeds or len(set(config.seeds)) < len(config.seeds):
        raise InputError(f"seeds must list at least one seed, each once, not {config.seeds}.")
    if config.prior.name != "tuned" or config.planner["dynamics"] != "learned" or config.seed:
        raise InputError(
            "Figure 3.10 sets prior, planner.dynamics and seed for each of its runs. Choose the "
            "seeds with seeds=[...], or sweep with `proxygp train --multirun`."
        )
    checks.whole_number("episodes", config.episodes, config.random_episodes + 1)
    runs = []
    for seed in config.seeds:
        checks.whole_number("Each of seeds", seed, 0, checks.MAX_SEED)
        for variant, (group, change) in _VARIANTS.items():
            settings: dict[str, Any] = asdict(config) | {"seed": seed, "resume": None}
            settings[group] |= change
            settings["threads"] = config.threads or 1
            part = replace(
                job,
                command="train",
                directory=job.directory / "runs" / f"{variant.partition('=')[2]}_{seed}",
                overrides=[variant, f"seed={seed}"],
                choices=job.choices | {"prior": settings["prior"]["name"]},
                sweep=job.directory,
                variant=variant,
                launcher="JoblibLauncher",
                hydra={},
            )
            runs.append((typed(TrainConfig, settings), part))
    for settings_, part in runs[: len(_VARIANTS)]:
        train.build_trainer(settings_, part)  # refuses bad settings
    return runs


def _train(config: TrainConfig, job: Job) -> None:
    with share_of_machine(job, config):
        train.run(config, job)
