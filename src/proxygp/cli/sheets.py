"""Opens the tables that a config names, and prints the notes on them."""

from proxygp.cli.job import Job
from proxygp.cli.schemas import FitConfig
from proxygp.estimators.datasets import Labelled, read_labelled
from proxygp.tables import ReadOptions, read_table
from proxygp.tables.sheet import Sheet


def open_sheet(path: str, options: ReadOptions, job: Job) -> Sheet:
    return Sheet(read_table(job.path(str(path)), options), lambda note: print(f"Note: {note}"))


def open_labelled(config: FitConfig, job: Job, *, gaps: bool, labels: bool) -> Labelled:
    sheet = open_sheet(config.data, config.read, job)
    columns = config.target, config.features, config.drop, config.groups
    return read_labelled(sheet, *columns, gaps=gaps, labels=labels)
