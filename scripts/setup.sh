#!/usr/bin/env bash
# Makes .venv and installs proxygp into it, with any extras named: scripts/setup.sh mujoco dev
# Does nothing when all that is already installed. PYTHON chooses the interpreter.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [ ! -x .venv/bin/pip ]; then
  python="${PYTHON:-python3}"
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "proxygp needs Python 3.11 or later. Name one with PYTHON=/path/to/python." >&2
    exit 1
  fi
  "$python" -m venv --upgrade-deps .venv  # older pips take far longer to resolve
fi

wanted="$(cat requirements.txt pyproject.toml | cksum)"
missing=false
for part in base "$@"; do
  [ "$(cat ".venv/installed-$part" 2>/dev/null)" = "$wanted" ] || missing=true
done
if "$missing"; then
  echo "Installing into .venv; this takes a few minutes the first time." >&2
  extras="$(IFS=,; echo "$*" | tr _ -)"  # before 23.3, pip knows dm_control only as dm-control
  # Compiling every module of torch and its like takes longer than compiling those that get used.
  bytecode=--no-compile
  [ -z "${PYTHONDONTWRITEBYTECODE:-}" ] || bytecode=--compile  # nothing would be kept later
  .venv/bin/pip install "$bytecode" --quiet --disable-pip-version-check -r requirements.txt -e ".${extras:+[$extras]}"
  for part in base "$@"; do
    echo "$wanted" > ".venv/installed-$part"
  done
fi
