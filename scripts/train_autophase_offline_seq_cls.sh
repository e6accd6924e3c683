#!/usr/bin/env bash
# An MLP on Autophase by normalized value prediction, with three seeds. Arguments are further overrides.
exec rlcompopt train --multirun model=mlp objective=nvp seed=0,1,2 "$@"
