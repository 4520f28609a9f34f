#!/usr/bin/env bash
# Makes .venv if needed, then runs `proxygp train` with the given overrides.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
case "$*" in
  *dm_control/*) "$root/scripts/setup.sh" dm_control ;;
  *LunarLander* | *BipedalWalker*) "$root/scripts/setup.sh" box2d ;;
  *inverted_pendulum* | *reacher* | *half_cheetah* | *-v[45]*) "$root/scripts/setup.sh" mujoco ;;
  *) "$root/scripts/setup.sh" ;;
esac
exec "$root/.venv/bin/proxygp" train "$@"
