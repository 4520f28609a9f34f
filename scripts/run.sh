#!/usr/bin/env bash
# Makes .venv if needed, then runs `proxygp train` with the given overrides.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
case "$*" in
  *inverted_pendulum* | *reacher* | *half_cheetah*) "$root/scripts/setup.sh" mujoco ;;
  *) "$root/scripts/setup.sh" ;;
esac
exec "$root/.venv/bin/proxygp" train "$@"
