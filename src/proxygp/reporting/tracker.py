"""One W&B run. Once it has started, no failure of W&B stops the work."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from requests.utils import get_netrc_auth

from proxygp import checks
from proxygp.errors import InputError

if TYPE_CHECKING:
    from proxygp.control.trainer import Record

MODES = ("auto", "online", "offline", "disabled")


class Tracker:
    """A context manager. Leaving it by an exception marks the run as crashed."""

    def __init__(self, directory: Path, mode: str, **placement: Any) -> None:
        checks.one_of("wandb.mode", mode, MODES)
        if mode == "auto":
            mode = os.environ.get("WANDB_MODE", "")
            mode = mode if mode in MODES[1:] else "online" if logged_in() else "offline"
        if mode == "online" and not logged_in():
            raise InputError(
                "wandb.mode=online needs an account: run `wandb login`, or use wandb.mode=offline."
            )
        self._directory, self._mode, self._placement = directory, mode, placement
        self._run: Any = None
        self._next_step, self._warned = 0, False
        if mode != "disabled":
            _check_names(placement)

    def __enter__(self) -> Self:
        if self._mode == "online":
            with self._guarded("Logging offline instead."):
                self._start("online")
        if self._mode != "disabled" and self._run is None:
            with self._guarded():
                self._start("offline")
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._run is not None:
            with self._guarded():
                self._run.finish(exit_code=int(kind is not None))

    def log(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Steps that a resumed run has already sent are skipped."""
        if self._run is not None and step >= self._next_step:
            with self._guarded():
                self._run.log(dict(metrics), step=step, commit=True)

    def log_animation(self, step: int, path: Path) -> None:
        if self._run is not None:
            import wandb

            with self._guarded():
                self.log(step, {"animation": wandb.Video(str(path), format="gif")})

    def _start(self, mode: Any) -> None:
        import wandb

        self._run = wandb.init(
            dir=self._directory,
            mode=mode,
            reinit="create_new",
            resume="allow" if mode == "online" else None,
            settings=wandb.Settings(silent=mode == "offline", console="off"),
            **self._placement,
        )
        self._next_step = self._run.step if self._run.resumed else 0

    @contextmanager
    def _guarded(
        self, outcome: str = "The files in the run directory are unaffected."
    ) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                warnings.warn(f"W&B failed: {error}. {outcome}", stacklevel=3)
            self._warned = True


def logged_in() -> bool:
    """Whether credentials are at hand. Nothing is sent to find out."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    return get_netrc_auth(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")) is not None


def episode_metrics(record: "Record", prior: Mapping[str, Any] | None) -> dict[str, Any]:
    metrics = {
        "episode": record.episode,
        "timesteps": record.timesteps,
        "reward": record.reward,
        "model/rmse": record.model_rmse,
        "model/coverage": record.model_coverage,
        "time/tune_seconds": record.tune_seconds,
        "time/fit_seconds": record.fit_seconds,
        "time/plan_seconds": record.plan_seconds,
    }
    metrics |= _prior_metrics(prior) if prior else {}
    return {name: value for name, value in metrics.items() if value is not None}


def round_metrics(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {"labels": rows[0]["labels"]} | {
        f"{row['target']}/{score}/{row['strategy']}".replace(".", "_"): row[score]
        for row in rows
        for score in ("rmse", "nll", "coverage")
    }


def _prior_metrics(prior: Mapping[str, Any]) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for output in prior["outputs"]:
        values = output["hyperparameters"] | {
            "noise_variance": output["noise_variance"],
            "log_marginal_likelihood": output["log_marginal_likelihood_after"],
        }
        for key, value in values.items():
            # W&B reads a dot as nesting.
            name = f"prior/{output['name']}/{key}".replace(".", "_")
            if isinstance(value, list):
                metrics |= {f"{name}/{i}": entry for i, entry in enumerate(value)}
            elif value is not None:
                metrics[name] = value
    return metrics


def _check_names(placement: Mapping[str, Any]) -> None:
    import wandb

    for key, setting in (("project", "project"), ("tags", "run_tags")):
        try:
            wandb.Settings(**{setting: placement[key]})
        except (wandb.Error, ValueError) as error:
            raise InputError(f"wandb.{key} is not valid: {error}") from None
