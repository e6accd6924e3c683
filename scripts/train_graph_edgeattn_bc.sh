#!/usr/bin/env bash
# GEAN by behaviour cloning, with three seeds. Arguments are further overrides.
exec rlcompopt train --multirun model=gean objective=bc seed=0,1,2 "$@"
