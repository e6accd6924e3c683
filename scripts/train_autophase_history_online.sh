#!/usr/bin/env bash
# PPO with an MLP, fed by generate_autophase_history_online.sh. Arguments are overrides, or --dry_run.
exec "$(dirname "$0")/online_run.sh" train model=mlp objective=ppo stream.address=autophase "$@"
