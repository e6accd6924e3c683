#!/usr/bin/env bash
# GEAN by normalized value prediction, with three seeds. Arguments are further overrides.
exec rlcompopt train --multirun model=gean objective=nvp seed=0,1,2 "$@"
