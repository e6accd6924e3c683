#!/usr/bin/env bash
# GAT or GIN by normalized value prediction, with three seeds. Arguments after the first are further overrides.
model=${1,,}
[[ $model == gat || $model == gin ]] || { echo "usage: $0 GAT|GIN [KEY=VALUE...]" >&2; exit 2; }
exec rlcompopt train --multirun model="$model" objective=nvp seed=0,1,2 "${@:2}"
