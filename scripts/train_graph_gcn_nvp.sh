#!/usr/bin/env bash
# GGC, despite the name, by normalized value prediction, with three seeds. Arguments are further overrides.
exec rlcompopt train --multirun model=ggc objective=nvp seed=0,1,2 "$@"
