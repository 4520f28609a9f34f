"""`proxygp COMMAND [overrides]`: each command is a Hydra app."""

import io
import sys
from collections.abc import Sequence

from proxygp.errors import InputError, RunError, Terminated

COMMANDS = {
    "train": "model-based RL on a Gymnasium environment",
    "evaluate": "play a trained agent without learning or exploring: run=DIR",
    "diagnose": "say whether a run's world or its policy is at fault: run=DIR",
    "identify": "model a plant from a log: data=FILE inputs=[...] outputs=[...]",
    "export": "write a run's policy, or a plant's controller, as ONNX: run=DIR or plant=DIR",
    "figure": "redraw a thesis figure: name=3.7, 3.8, 3.10 or 3.11",
    "plot": "compare the training runs under a directory: runs=DIR",
    "fit": "regression or classification on a table: data=FILE target=COLUMN",
    "predict": "predict a table's rows: model=FILE data=FILE",
    "suggest": "pick what to measure next: measured=FILE target=COLUMN goal=max",
    "active": "replay chosen rows against random ones: data=FILE target=COLUMN",
    "dashboard": "create the W&B workspace",
}
USAGE = "\n".join(
    [
        "usage: proxygp COMMAND [--multirun] [key=value ...]\n",
        *(f"  {name:<11}{purpose}" for name, purpose in COMMANDS.items()),
        "\n`proxygp COMMAND --help` lists a command's settings.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return
    if command not in COMMANDS:
        sys.exit(f"Error: {command!r} is not a command.\n\n{USAGE}")

    from proxygp.cli.app import run_app

    for stream in (sys.stdout, sys.stderr):  # users' column names must print in any locale
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        run_app(command, rest)
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as stop:
        sys.exit(143 if isinstance(stop, Terminated) else 130)
