#!/usr/bin/env bash
# GEAN by Q values, with three seeds. Arguments are further overrides.
exec rlcompopt train --multirun model=gean objective=q seed=0,1,2 "$@"
