#!/usr/bin/env bash
# GCN by normalized value prediction, with three seeds. Arguments are further overrides.
exec rlcompopt train --multirun model=gcn objective=nvp seed=0,1,2 "$@"
