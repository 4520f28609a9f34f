#!/usr/bin/env bash
# Makes .venv if needed, then runs ruff, mypy and pytest. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
unset PYTHONDONTWRITEBYTECODE  # or every process that a test starts compiles torch again
export OMP_NUM_THREADS=1  # the workers fill the cores, and NumPy's idle threads would spin on them
scripts/setup.sh dev mujoco dm_control box2d onnx botorch
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy > .venv/mypy.log &  # shown last, where pytest's output cannot bury it
types=$!
.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
wait "$types" || { cat .venv/mypy.log; exit 1; }
