import ast
import graphlib
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from proxygp import Regressor
from proxygp.cli import schemas
from proxygp.cli.main import COMMANDS
from proxygp.cli.models import model_settings
from proxygp.reporting.settings import flattened
from proxygp.settings import CONFIG_KEYS, Settings

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ["storage", "native", "priors", "likelihoods", "proxy", "posteriors", "model", "tables"]
LAYERS += ["estimators", "decisions", "nets", "plants", "control", "reporting", "networks", "cli"]
HOMES = {"hydra": "cli", "omegaconf": "cli"}
HOMES |= dict.fromkeys(("wandb", "wandb_workspaces", "matplotlib"), "reporting")


def imports(layer):
    for path in (ROOT / "src" / "proxygp" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.name, (prefix + name.name).split(".")) for name in node.names)


register_once = cache(schemas.register)


def composed(command, *overrides):
    register_once()
    with initialize_config_module("proxygp.conf", version_base="1.3"):
        return compose(command, list(overrides))


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    later = LAYERS[LAYERS.index(layer) + 1 :]
    for file, module in imports(layer):
        assert not (module[0] == "proxygp" and module[1] in later), (file, module)
        assert HOMES.get(module[0], layer) == layer, (file, module)


def test_no_module_imports_itself_in_a_circle():
    """Imports inside functions, and those for type checkers, count too."""
    paths = (path.relative_to(ROOT / "src") for path in (ROOT / "src" / "proxygp").rglob("*.py"))
    files = {".".join(p.with_suffix("").parts).removesuffix(".__init__"): p for p in paths}
    needs = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse((ROOT / "src" / path).read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                needs[module] |= {name.name for name in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                named = (f"{node.module}.{name.name}" for name in node.names)
                needs[module] |= {own if own in files else node.module for own in named}
    graphlib.TopologicalSorter(needs).prepare()  # its CycleError lists the circle


@pytest.mark.parametrize("arguments", [*([c] for c in COMMANDS), ["train", "planner=mppi"]])
def test_the_manual_covers_every_setting(arguments):
    pages = (ROOT / "docs").glob("*.md")
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    keys = flattened(OmegaConf.to_container(composed(*arguments)))
    assert [key for key in keys if f"`{key}`" not in manual and not key.endswith(".name")] == []


@pytest.mark.parametrize("experiment", ["thesis", "episodic"])
@pytest.mark.parametrize("env", ["cartpole", "pendulum"])
@pytest.mark.parametrize(
    ("name", "horizon", "plans"),
    [("icem", 30, 400), ("mppi", 30, 400), ("random_shooting", 60, 1000)],
)
def test_the_released_protocols_keep_their_planners(experiment, env, name, horizon, plans):
    planner = composed("train", f"experiment={experiment}", f"env={env}", f"planner={name}").planner
    assert planner.horizon == (60 if env == "cartpole" else horizon)
    assert (planner.trajectories, planner.paths) == (plans, 1)
    assert planner.get("elite_fraction", 0.05) == 0.05


def test_fit_has_the_defaults_of_the_regressor():
    assert vars(model_settings(composed("fit"), None)) == Regressor().get_params()


@pytest.mark.parametrize("overrides", [{}, {"posterior": "gp"}, {"kernel": "relu"}])
def test_the_preset_has_the_settings_of_auto_and_yields_to_the_command_line(overrides):
    config = composed("fit", *(f"{k}={v}" for k, v in overrides.items()), "preset=auto")
    assert vars(model_settings(config, None)) == Regressor.auto(**overrides).get_params()


@pytest.mark.parametrize("name", CONFIG_KEYS)
def test_the_manual_gives_each_default(name):
    key = CONFIG_KEYS[name].removesuffix(".name")
    manual = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    (row,) = (
        line
        for line in manual.split("## The model")[1].split("\n## ")[0].splitlines()
        if line.startswith(f"| `{key}` |")
    )
    given = row.split("|")[2].split(",")[0].strip(" `")
    assert yaml.safe_load(given) == getattr(Settings, name)


def test_the_public_names_load_without_a_warning():
    subprocess.run([sys.executable, "-W", "error", "-c", "from proxygp import *"], check=True)


def test_every_package_is_installed():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"][
        "packages"
    ]
    found = (p.parent.relative_to(ROOT / "src") for p in (ROOT / "src").rglob("__init__.py"))
    assert {".".join(path.parts) for path in found} | {"proxygp.conf"} == set(packages)


@pytest.mark.parametrize(
    ("command", "base", "base_overrides", "own"),
    [
        ("figure", "train", ["experiment=thesis"], {"animation"}),
        ("active", "fit", [], {"prior.retune"}),
    ],
)
@pytest.mark.parametrize("overrides", [[], ["kernel=relu", "prior=default"], ["preset=auto"]])
def test_a_command_keeps_the_settings_of_the_one_it_extends(
    command, base, base_overrides, own, overrides
):
    extended, plain = (
        flattened(OmegaConf.to_container(config))
        for config in (composed(command, *overrides), composed(base, *base_overrides, *overrides))
    )
    assert {key for key in plain if extended[key] != plain[key]} == own


@pytest.mark.parametrize("path", sorted((ROOT / "conf/benchmark").iterdir()), ids=lambda p: p.stem)
def test_the_run_script_installs_each_benchmarks_simulator(tmp_path, path):
    (tmp_path / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/run.sh", tmp_path / "scripts")
    (stub := tmp_path / "scripts/setup.sh").write_text('#!/bin/sh\necho "$@"; exit 1\n')
    stub.chmod(0o755)
    task = yaml.safe_load(path.read_text())["env"]["id"]
    wanted = {"dm": "dm_control", "Lu": "box2d"}.get(task[:2], "mujoco")
    for override in (f"benchmark={path.stem}", f"env.id={task}"):
        command = [tmp_path / "scripts/run.sh", override, "seed=1"]
        assert subprocess.run(command, capture_output=True, text=True).stdout.split() == [wanted]
