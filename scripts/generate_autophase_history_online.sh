#!/usr/bin/env bash
# A generator for train_autophase_history_online.sh. Arguments are overrides, or --dry_run.
exec "$(dirname "$0")/online_run.sh" generate model=mlp objective=ppo stream.address=autophase "$@"
