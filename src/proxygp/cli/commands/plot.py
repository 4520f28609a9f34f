"""`proxygp plot`: compares the training runs under a directory."""

from proxygp.cli.job import Job
from proxygp.cli.schemas.control import PlotConfig
from proxygp.reporting.comparison import Comparison, find_runs
from proxygp.reporting.curves import draw_comparison
from proxygp.reporting.style import save_figure


def run(config: PlotConfig, job: Job) -> None:
    job.refuse_used_directory()
    comparison = Comparison(*find_runs(job.path(config.runs)))
    with job.recording(job.describe(config)) as record:
        save_figure(draw_comparison(comparison), job.directory / "comparison.png")
        tables = {
            "comparison": comparison.curves(),
            "differences": comparison.differences(),
            "rewards": comparison.rewards,
        }
        for name, table in tables.items():
            record.write(f"{name}.csv", table.to_csv(index=False, float_format="%.6g"))
    print(comparison.summary())
    print(f"Results are in {job.directory}")
