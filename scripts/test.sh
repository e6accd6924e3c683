#!/usr/bin/env bash
# Evaluate every run in outputs/ on validation and test. NUM_CPU and NUM_GPU are optional.
set -euo pipefail
here=$(dirname "$0")
status=0 runs=0
while IFS= read -r -d '' checkpoint; do
  runs=$((runs + 1))
  "${PYTHON:-python}" "$here/../rlcompopt/eval_local.py" --args_path "$(dirname "$checkpoint")" "$@" </dev/null || status=1
done < <(find outputs -name policy.safetensors -print0 2>/dev/null | sort -z)
[ "$runs" -gt 0 ] || { echo "no run in outputs/; rlcompopt train makes one" >&2; exit 1; }
exit "$status"
