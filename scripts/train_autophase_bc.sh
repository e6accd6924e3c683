#!/usr/bin/env bash
# An MLP on Autophase by behaviour cloning, with three seeds. Arguments are further overrides.
exec rlcompopt train --multirun model=mlp objective=bc seed=0,1,2 "$@"
