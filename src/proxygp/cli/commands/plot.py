"""`proxygp plot`: compares the training runs under a directory."""

from proxygp import checks
from proxygp.cli.job import Job
from proxygp.cli.schemas import PlotConfig
from proxygp.reporting.curves import draw_study
from proxygp.reporting.published import read_published
from proxygp.reporting.runs import find_runs
from proxygp.reporting.study import Study
from proxygp.reporting.style import save_figure
from proxygp.tables import safe_text


def run(config: PlotConfig, job: Job) -> None:
    checks.one_of("metric", config.metric, ("auto", "training", "evaluation"))
    formats = config.formats if isinstance(config.formats, list) else [config.formats]
    for suffix in formats:
        checks.one_of("Each of formats", suffix, ("png", "pdf", "svg"))
    job.refuse_used_directory()
    study, published = Study(*find_runs(job.path(config.runs)), config.metric), None
    if config.published is not None:
        ids = {task: own.runs[0].config["env"]["id"] for task, own in study.drawn.items()}
        published, notes = read_published(job.path(config.published), ids)
        study.notes += notes
    with job.recording(job.describe(config)) as record:
        pictures = (job.directory / f"comparison.{suffix}" for suffix in formats)
        save_figure(draw_study(study, published), *pictures)
        for name, table in study.tables().items():
            table = table.map(lambda cell: safe_text(cell) if isinstance(cell, str) else cell)
            record.write(f"{name}.csv", table.to_csv(index=False, float_format="%.8g"))
    print(study.report())
    print(f"Results are in {job.directory}")
