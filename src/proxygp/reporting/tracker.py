"""One W&B run. Once it has started, no failure of W&B stops the work."""

import os
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from proxygp import checks
from proxygp.errors import InputError

MODES = ("auto", "online", "offline", "disabled")
_FINISH_SECONDS = 60


class Tracker:
    """A context manager. Leaving it by an exception marks the run as crashed."""

    def __init__(self, directory: Path, mode: str, **placement: Any) -> None:
        checks.one_of("wandb.mode", mode, MODES)
        if mode == "auto":
            mode = _users_mode()
        if mode == "online" and not logged_in():
            raise InputError(
                "wandb.mode=online needs an account: run `wandb login`, or use wandb.mode=offline."
            )
        self._directory, self._mode, self._placement = directory, mode, placement
        self._run: Any = None
        self._next_step, self._failure = 0, ""
        if mode != "disabled":
            _check_names(placement)

    @property
    def active(self) -> bool:
        return self._run is not None

    def __enter__(self) -> Self:
        if self._mode == "online":
            with self._guarded():
                self._start("online")
            self._warn("Logging offline instead.")
        if self._mode != "disabled" and self._run is None:
            with self._guarded():
                self._start("offline")
            self._warn()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """Failures are told only now: Slurm's SIGTERM ends W&B's process just before this one."""
        if self._run is None:
            return
        import wandb

        with self._guarded():
            try:
                self._run.finish(exit_code=int(kind is not None))
            except TimeoutError:
                folder = shlex.quote(self._run.settings.sync_dir)
                warnings.warn(
                    f"W&B gave up on a slow upload. Send the rest with: wandb sync {folder}",
                    stacklevel=2,
                )
        stopping = kind is not None and not issubclass(kind, Exception)
        if self._failure or stopping:
            with suppress(Exception):  # or wandb would try as Python exits, with a traceback
                wandb.teardown()
        if not stopping:
            self._warn()

    def log(self, step: int, metrics: Mapping[str, Any]) -> None:
        """A path stands for its picture. Steps that a resumed run has already sent are skipped."""
        if self._run is not None and step >= self._next_step:
            with self._guarded():
                row = {key: _media(value) for key, value in metrics.items()}
                self._run.log(row, step=step, commit=True)

    def summarise(self, metrics: Mapping[str, Any]) -> None:
        """For values that may yet change: the summary can be overwritten, unlike the history."""
        if self._run is not None:
            with self._guarded():
                self._run.summary.update(dict(metrics))

    def _start(self, mode: Any) -> None:
        import wandb

        settings = wandb.Settings(silent=mode == "offline", console="off")
        if mode == "online":  # by default, wandb would wait for a lost network for ever
            settings.finish_timeout = _settings().finish_timeout or _FINISH_SECONDS
            settings.finish_timeout_raises = True
        self._run = wandb.init(
            dir=self._directory,
            mode=mode,
            reinit="create_new",
            resume="allow" if mode == "online" else None,
            settings=settings,
            **self._placement,
        )
        self._next_step = self._run.step if self._run.resumed else 0

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = self._failure or str(error) or type(error).__name__

    def _warn(self, outcome: str = "The files in the run directory are unaffected.") -> None:
        if self._failure:
            warnings.warn(f"W&B failed: {self._failure}. {outcome}", stacklevel=3)
        self._failure = ""


def _media(value: Any) -> Any:
    import wandb

    if not isinstance(value, Path):
        return value
    return wandb.Video(str(value), format="gif") if value.suffix == ".gif" else wandb.Image(value)


def logged_in() -> bool:
    """Whether wandb has credentials for its host. Nothing is sent to find out."""
    import wandb
    from wandb.sdk.lib import wbauth  # `wandb.login` would contact the host

    try:
        credentials = wbauth.authenticate_session(
            host=_settings().base_url, source="proxygp", prompt=False, update_session=False
        )
    except wandb.Error as error:
        warnings.warn(f"W&B cannot use its credentials: {error}", stacklevel=1)
        return False
    return credentials is not None


def _users_mode() -> str:
    settings = _settings()
    if settings.mode == "disabled":
        return "disabled"
    if settings.mode in ("offline", "dryrun"):
        return "offline"
    # Online is also wandb's default, so only the variable shows that the user insists on it.
    return "online" if os.environ.get("WANDB_MODE") or logged_in() else "offline"


def _settings() -> Any:
    """What `wandb.init` will start from: wandb's settings files, then its variables."""
    import wandb
    from wandb.sdk import wandb_setup  # `wandb.setup` would also start a service

    try:
        return wandb_setup.singleton().settings
    except (wandb.Error, ValueError) as error:
        wandb.teardown()  # or the next job would get the settings that were half read
        raise InputError(f"A WANDB_ variable is not valid. Correct or unset it: {error}") from None


def round_metrics(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {"labels": rows[0]["labels"]} | {
        f"{row['target']}/{score}/{row['strategy']}".replace(".", "_"): row[score]
        for row in rows
        for score in ("rmse", "nll", "coverage")
    }


def _check_names(placement: Mapping[str, Any]) -> None:
    import wandb

    for key, setting in (("project", "project"), ("tags", "run_tags")):
        try:
            wandb.Settings(**{setting: placement[key]})
        except (wandb.Error, ValueError) as error:
            raise InputError(f"wandb.{key} is not valid: {error}") from None
