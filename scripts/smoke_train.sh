#!/usr/bin/env bash
# Check an installation of rlcompopt[train]: train all 18 offline learners, PPO and GRPO briefly on the samples.
#   scripts/smoke_train.sh OUTPUT_DIRECTORY [KEY=VALUE...]
set -euo pipefail
output_directory=${1:?expected an output directory}
shift
labels=$output_directory/labels.jsonl
run_sweep() { rlcompopt train --multirun experiment=smoke output="'$output_directory'" "$@"; }

rlcompopt label --programs samples -o "$labels"
run_sweep model=mlp,gcn,ggc,gin,gat,gean objective=nvp,bc,q data.labels="'$labels'" \
  optimizer.steps=4 optimizer.validate_every=4 "$@"
run_sweep objective=ppo,grpo "$@"
rlcompopt gather "$output_directory"
