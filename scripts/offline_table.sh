#!/usr/bin/env bash
# The paper's offline table, with three seeds, into FOLDER. Run it again to go on after a kill.
#   scripts/offline_table.sh FOLDER data.labels=LABELS [KEY=VALUE...]
set -uo pipefail
folder=${1:?name a folder for the runs}
# As in the paper, every policy ranks by its outputs alone.
sweep() { rlcompopt train --multirun output="'$folder'" objective.examples=0 seed=0,1,2 "$@"; }
status=0
sweep model=mlp,gean objective=nvp,bc,q "${@:2}" || status=$?
[ "$status" -le 1 ] || exit "$status"
sweep model=gcn,ggc,gin,gat objective=nvp "${@:2}" || status=$?
rlcompopt gather "$folder" || status=$?
exit "$status"
