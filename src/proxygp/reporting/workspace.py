"""The W&B workspace for training runs."""

from typing import Any

import wandb
import wandb_workspaces.reports.v2 as reports
import wandb_workspaces.workspaces as workspaces

from proxygp.errors import InputError, RunError
from proxygp.reporting.tracker import logged_in


def build_workspace(entity: str, project: str, name: str) -> workspaces.Workspace:
    """Runs are grouped by sweep and then by variant, so each line is a mean over seeds."""
    sections: dict[str, list[Any]] = {
        "Reward": [
            _line("Reward by prior", y=["reward"], groupby="prior.name", aggregate=True),
            _line("Reward by swept settings", y=["reward"]),
            _line("Evaluation reward", y=["evaluation/reward"]),
            reports.MediaBrowser(media_keys=["animation"]),
        ],
        "Hyperparameters": [
            _line(title, metric_regex=f"^prior/[^/]+/{pattern}", log_y=log)
            for title, pattern, log in (
                ("Input variances", r".*(weight|width)_variance", True),
                ("Bias and centre variances", r".*(bias|center)_variance", True),
                ("Output variances", r".*output_variance", True),
                ("Noise variance", r"noise_variance", True),
                ("Log marginal likelihood", r"log_marginal_likelihood", False),
            )
        ],
        "Calibration": [
            _line("95% coverage on each new episode", y=["model/coverage"]),
            _line("One-step RMSE on each new episode", y=["model/rmse"], log_y=True),
            _line("Information gained in each episode, in nats", y=["model/information_gain"]),
        ],
        "World or policy": [
            _line("Imagined and real return", y=["world/imagined_return", "world/real_return"]),
            _line("Error by steps ahead", metric_regex="^world/error_", log_y=True),
            _line("95% coverage by steps ahead", metric_regex="^world/coverage_"),
            reports.MediaBrowser(media_keys=["world"]),
        ],
        "Value and policy": [
            _line("Value of imagined states", y=["value/mean"]),
            _line("Error of the critics", y=["value/error"], log_y=True),
            _line("Imagined reward for each decision", y=["value/imagined_reward"]),
            _line("Boldness", y=["value/boldness"]),
            _line("Shortfall of real steps from the value", y=["value/shortfall"]),
            _line("Entropy of the policy", y=["policy/entropy"]),
            _line("Temperature of the policy", y=["policy/temperature"], log_y=True),
        ],
        "Timings": [
            _line(f"Seconds to {stage}", y=[f"time/{stage}_seconds"])
            for stage in ("tune", "fit", "plan", "value")
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[
            workspaces.Section(name=title, panels=panels, is_open=True)
            for title, panels in sections.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis="timesteps"),
        runset_settings=workspaces.RunsetSettings(
            groupby=[workspaces.Config("sweep"), workspaces.Config("variant")]
        ),
    )


def publish_workspace(entity: str | None, project: str, name: str) -> str:
    """Save the workspace to W&B, and return its address."""
    if not logged_in():
        raise InputError("The dashboard lives in a W&B account. Run `wandb login` first.")
    try:
        workspace = build_workspace(entity or wandb.Api().default_entity or "", project, name)
        workspace.save()
    except Exception as error:
        raise RunError(
            f"W&B did not save the workspace: {error}. Check wandb.entity and wandb.project, and "
            "that the project has a run."
        ) from error
    return str(workspace.url)


def _line(title: str, **options: Any) -> reports.LinePlot:
    return reports.LinePlot(
        title=title, x="timesteps", groupby_aggfunc="mean", groupby_rangefunc="stderr", **options
    )
