#!/usr/bin/env bash
# Train the policies of docs/online.md again, into outputs/online-COMPILER/. Run it again to go on after a kill.
#   scripts/online_results.sh llvm | compilergym [OVERRIDES]
set -euo pipefail
compiler=${1:?name the compiler: llvm or compilergym}
out=outputs/online-$compiler common=("compiler=$compiler" "${@:2}")

train() { [ -f "$out/$1/summary.json" ] || rlcompopt train "${@:2}" "${common[@]}" output="$out/$1"; }

case $compiler in
llvm) clone=(objective.gamma=0.97) after=() scratch=(optimizer.updates=80 optimizer.validate_every=16) ;;
compilergym) clone=(cloning.programs=60 cloning.epochs=32) after=(optimizer.updates=20) scratch=(optimizer.updates=40 optimizer.validate_every=10) ;;
*)
  echo "unknown compiler $compiler" >&2
  exit 1
  ;;
esac

# One clone serves both objectives.
train clone objective=ppo experiment=cloned serial=true optimizer.updates=0 "${clone[@]}"
for objective in grpo ppo; do
  train "$objective" objective="$objective" experiment=cloned serial=true cloning.programs=0 start="$out/clone" "${after[@]}"
done
train scratch objective=ppo generators=1 "${scratch[@]}"
