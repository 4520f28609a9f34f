#!/usr/bin/env bash
# Runs the tests with each dependency and extra at its lower bound in pyproject.toml,
# in a virtual environment of its own (LOWEST, or .venv/lowest). Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv="${LOWEST:-.venv/lowest}"
[ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"

"$venv/bin/python" - > "$venv/pins.txt" <<'PYTHON'
import pathlib, tomllib

project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
print(*(requirement.replace(">=", "==") for requirement in project["dependencies"]), sep="\n")
for name, extra in project["optional-dependencies"].items():
    if name not in ("dev", "benchmarks"):  # no user needs these
        print(*(requirement.replace(">=", "==") for requirement in extra), sep="\n")
PYTHON
"$venv/bin/pip" install --quiet --disable-pip-version-check -r "$venv/pins.txt" -e ".[dev]"
"$venv/bin/pytest" "$@"
