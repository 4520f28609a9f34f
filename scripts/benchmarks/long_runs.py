"""The field's benchmarks under `proxygp train`'s defaults, and with the proxy GP left out."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import Results, parser
from control import trainer_for
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from proxygp.control.loop.episodes import evaluate
from proxygp.reporting.style import BLUE, GREY, RED, panels, save_figure


class Task(NamedTuple):
    id: str
    steps: int
    published: tuple[tuple[str, int, float], ...] = ()  # method, steps, return
    episodes: int = 3  # of evaluation; more where they are short or vary much


# From the result files of github.com/DAVIAN-Robotics/SimbaV2 and github.com/nicklashansen/tdmpc2.
TASKS = {
    "cheetah": Task(
        "HalfCheetah-v5",
        10_000,
        (
            ("CrossQ", 10_000, 1148),
            ("DroQ", 16_700, 4271),
            ("SAC", 16_700, 547),
            ("BRO", 25_000, 5107),
            ("REDQ", 50_000, 6477),
        ),
    ),
    "hopper": Task(
        "Hopper-v5",
        15_000,
        (
            ("CrossQ", 10_000, 486),
            ("REDQ", 16_700, 915),
            ("BRO", 25_000, 594),
            ("REDQ", 50_000, 2485),
            ("SAC", 50_000, 530),
        ),
        5,
    ),
    "double_pendulum": Task("InvertedDoublePendulum-v5", 3000),
    "lander": Task("LunarLanderContinuous-v3", 10_000, episodes=10),
    "swingup": Task(
        "dm_control/cartpole-swingup-v0", 10_000, (("BRO", 25_000, 848), ("TD-MPC2", 100_000, 839))
    ),
    "walker": Task(
        "dm_control/walker-walk-v0",
        20_000,
        (("BRO", 25_000, 747), ("BRO", 50_000, 934), ("TD-MPC2", 100_000, 962)),
    ),
    "cheetah_run": Task(
        "dm_control/cheetah-run-v0",
        25_000,
        (("BRO", 25_000, 228), ("BRO", 50_000, 373), ("TD-MPC2", 100_000, 519)),
    ),
    "finger": Task(
        "dm_control/finger-spin-v0",
        25_000,
        (("BRO", 25_000, 696), ("BRO", 50_000, 937), ("TD-MPC2", 100_000, 948)),
    ),
    "pendulum": Task("Pendulum-v1", 2000, episodes=10),
}
# Tuning matters most early, so the untuned agent is compared over the first half of each run.
UNTUNED = ("cheetah", "hopper", "walker")


def measure(key: dict[str, Any]) -> dict[str, Any]:
    task, tuned = TASKS[key["task"]], key["prior"] == "tuned"
    overrides = f"env=custom env.id={task.id} max_timesteps={task.steps // (1 if tuned else 2)}"
    overrides += " env.action_repeat=2" * task.id.startswith("dm_control")
    overrides += " value=true" * (key["task"] == "pendulum") + " prior=default" * (not tuned)
    trainer, started = trainer_for(overrides, key["seed"]), time.process_time()
    seconds = [time.process_time() - started for _ in trainer.run(progress=False)]
    agent, whole = trainer.agent, trainer.whole_episodes
    lists: dict[str, list[float]] = {
        "timesteps": [record.timesteps for record in whole],
        "rewards": [record.reward for record in whole],
        "cpu_seconds": seconds,
    }
    for name, policy in (("planner", None), ("policy", agent.policy())):
        numbers = range(1, 1 + task.episodes * tuned)
        lists[name] = [
            evaluate(agent.knowledge, trainer.env, n, agent.seed, policy)["reward"] for n in numbers
        ]
    return {name: " ".join(f"{round(x, 1):g}" for x in values) for name, values in lists.items()}


def numbers(cell: Any) -> np.ndarray:
    return np.array(str(cell).split(), dtype=float)


def curves(rows: pd.DataFrame, steps: np.ndarray) -> np.ndarray:
    """For each seed, the reward of the training episode that each step belongs to."""
    pairs = ((numbers(row.timesteps), numbers(row.rewards)) for row in rows.itertuples())
    return np.array([r[np.searchsorted(t, steps).clip(max=len(r) - 1)] for t, r in pairs])


def shown(values: Any) -> str:
    return f"{np.mean(values):,.0f} ± {2 * pd.Series(values).sem():,.0f}"


def summarise(table: pd.DataFrame) -> None:
    for name, rows in table[table.prior == "tuned"].groupby("task", sort=False):
        planner, policy = (
            rows[column].map(lambda c: numbers(c).mean()) for column in ("planner", "policy")
        )
        seconds = rows.cpu_seconds.map(lambda cell: numbers(cell)[-1])
        print(
            f"{name}, {len(rows)} seeds: planner {shown(planner)} {planner.round().tolist()}, "
            f"policy {shown(policy)}, {seconds.mean():.0f} CPU s"
        )
        others = table[(table.prior == "default") & (table.task == name)].set_index("seed")
        if len(seeds := others.index.intersection(rows.seed)):
            steps = np.arange(1, TASKS[str(name)].steps // 2 + 1)
            tuned, untuned = (
                curves(r.loc[seeds], steps).mean(1) for r in (rows.set_index("seed"), others)
            )
            print(
                f"  mean of the curve: tuned {shown(tuned)}, untuned {shown(untuned)}, "
                f"paired {shown(tuned - untuned)}"
            )
        if name == "cheetah":
            each = (
                numbers(r.cpu_seconds)[numbers(r.rewards) >= 4000][:1] for r in rows.itertuples()
            )
            print("  CPU s until a training episode earns 4,000:", [s.tolist() for s in each])


def draw(table: pd.DataFrame, path: Path) -> None:
    figure, axes = panels(2, 4, (13, 6))
    for axis, (name, task) in zip(axes.flat, TASKS.items(), strict=False):
        for prior, colour, share in (("tuned", RED, 1), ("default", BLUE, 2)):
            if len(rows := table[(table.task == name) & (table.prior == prior)]):
                steps = np.arange(1, task.steps // share + 1)
                # Each point is the mean over the tenth of the run before it.
                each = curves(rows, steps).reshape(len(rows), 10 // share, -1).mean(2)
                at, mean, error = (
                    steps.reshape(10 // share, -1)[:, -1],
                    each.mean(0),
                    2 * pd.DataFrame(each).sem(),
                )
                axis.plot(
                    at, mean, color=colour, label="training" if share == 1 else "training, untuned"
                )
                axis.fill_between(at, mean - error, mean + error, color=colour, alpha=0.15, lw=0)
        final = table[(table.task == name) & (table.prior == "tuned")].planner.map(
            lambda c: numbers(c).mean()
        )
        axis.errorbar(
            task.steps,
            final.mean(),
            2 * final.sem(),
            fmt="o",
            color=RED,
            capsize=3,
            label="frozen evaluation",
        )
        for i, (method, steps_taken, reward) in enumerate(task.published):
            axis.plot(steps_taken, reward, "s", color=GREY, ms=4, label=None if i else "published")
            axis.annotate(
                method,
                (steps_taken, reward),
                (-18, -11) if method == "TD-MPC2" else (3, 3),  # clear of BRO's last point
                textcoords="offset points",
                size=8,
            )
        axis.set(xscale="log", title=task.id.removeprefix("dm_control/"), xlabel="simulator steps")
        axis.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        axis.margins(0.13, 0.1)
    for axis in axes[:, 0]:
        axis.set_ylabel("return")
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    save_figure(figure, path)


def main() -> None:
    arguments = parser(__doc__, "long_runs")
    arguments.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments.add_argument(
        "--priors", nargs="+", choices=["tuned", "default"], default=["tuned", "default"]
    )
    arguments.add_argument("--seeds", type=int, nargs="*", default=range(10, 15))
    arguments.add_argument("--workers", type=int, default=1, help="processes, of one thread each")
    arguments.add_argument("--figure", type=Path, help="where to draw the learning curves")
    options = arguments.parse_args()
    results = Results(options.output)
    keys = [
        {"task": task, "prior": prior, "seed": seed}
        for seed in options.seeds
        for task in options.tasks
        for prior in options.priors
        if prior == "tuned" or task in UNTUNED
    ]
    results.complete(keys, measure, options.workers)
    summarise(results.table())
    if options.figure:
        draw(results.table(), options.figure)


if __name__ == "__main__":
    main()
