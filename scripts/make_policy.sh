#!/usr/bin/env bash
# Make a shipped coreset and policy again, into outputs/NAME/. Run it again to go on after a kill.
#   scripts/make_policy.sh llvm-heads | llvm | llvm-instructions | compilergym
set -euo pipefail
name=${1:?name the policy: llvm-heads, llvm, llvm-instructions or compilergym}
compiler=${name%-*} out=outputs/$name

mine() { [ -f "$out/$1.json" ] || rlcompopt coreset --compiler "$compiler" -o "$out/$1.json" "${@:2}"; }
label() { rlcompopt label --compiler "$compiler" --coreset "$out/coreset.json" -o "$out/labels.jsonl" "$@"; }
train() { rlcompopt train compiler="$compiler" data.labels="$out/labels.jsonl" output="$out/run" "$@"; }
extracts() { printf ',%s.functions' "$@"; }

case $name in
llvm)
  rlcompopt corpus build
  mine rough --programs train:files --sample 170 --min-instructions 150 --max-instructions 1800 \
    --size 8 --budget 3 --generations 30 --children 108 --no-prune --seed 1
  mine coreset --programs "train:files$(extracts lexbor libuv lcms2 yara libpng zlib)" --sample 400 \
    --min-instructions 150 --max-instructions 2500 --size 32 --budget 6 --generations 41 --children 243 \
    --random 81 --start "$out/rough.json" --seed 2
  label --programs train:files,validation:files --max-instructions 8000
  label --programs train:functions,validation:functions --max-instructions 1500
  train
  ;;
llvm-instructions)
  rlcompopt corpus build
  mine coreset --objective instructions --programs train:files,train:functions --sample 200 --max-instructions 1200 \
    --size 16 --budget 2 --max-length 22 --generations 50 --children 108
  label --programs validation
  label --programs train:files,train:functions --max-instructions 4000
  # The shipped file was trained on a GPU, with speed=fast.
  train objective.temperature=0.05 optimizer.steps=3000 seed=1
  ;;
llvm-heads)
  rlcompopt corpus build
  mine coreset --programs "train:files$(extracts lexbor libuv lcms2 yara libpng zlib)" --sample 520 \
    --min-instructions 150 --max-instructions 4000 --size 16 --budget 5 --max-length 28 --generations 14 --no-prune --seed 1 \
    --module-stage prepare,ipsccp,globalopt,inline-gentle,argpromotion,deadargelim,ipsccp,globalopt,elim-avail-extern,globaldce
  rlcompopt heads --coreset "$out/coreset.json" --sample 380 --max-instructions 6000 --validation-sample 24 -o "$out/run"
  ;;
compilergym)
  rlcompopt corpus build --compiler compilergym --functions 300 --generated 200
  start=$(dirname "$0")/../data/coresets/compilergym-start.json
  common=(--sample 620 --min-instructions 150 --max-instructions 3200 --max-length 45 --random 0 --start "$start")
  mine specialists "${common[@]}" --programs train:files,kernels --specialists 4 --generations 2 --children 220 --seed 2
  # With one more for programs full of loops with fixed bounds.
  mine coreset "${common[@]}" --programs train:files,kernels,csmith --start "$out/specialists.json" --size 5 \
    --generations 0 --no-prune
  label --programs validation:files --min-instructions 60 --max-instructions 5000
  label --programs validation:functions --min-instructions 100 --max-instructions 1000 --sample 120
  label --programs train:files,kernels,csmith --min-instructions 100 --max-instructions 3200
  label --programs train:functions --min-instructions 150 --max-instructions 1200 --sample 420
  train objective.temperature=0.01 model.width=16 model.edge_width=8 model.layers=2 model.heads=2 optimizer.steps=700 \
    optimizer.validate_every=700 optimizer.batch_nodes=25000 optimizer.learning_rate=1e-2
  ;;
*)
  echo "unknown policy $name" >&2
  exit 1
  ;;
esac
