#!/usr/bin/env bash
# Makes .venv if needed, with the simulators that the overrides name, then runs `proxygp train`.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
mujoco='inverted_pendulum|reacher|half_cheetah|hopper|walker2d|[=,]ant([, ]|$)|-v[45]'
extras=""
[[ "$*" =~ $mujoco ]] && extras+=" mujoco"
[[ "$*" =~ dm_control/|walker_walk|cheetah_run|finger_spin ]] && extras+=" dm_control"
[[ "$*" =~ LunarLander|BipedalWalker|lander ]] && extras+=" box2d"
"$root/scripts/setup.sh" $extras
exec "$root/.venv/bin/proxygp" train "$@"
