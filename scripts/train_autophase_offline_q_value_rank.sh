#!/usr/bin/env bash
# An MLP on Autophase by Q values, with three seeds. Arguments are further overrides.
exec rlcompopt train --multirun model=mlp objective=q seed=0,1,2 "$@"
