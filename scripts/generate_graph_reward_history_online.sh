#!/usr/bin/env bash
# A generator for train_graph_reward_history_online.sh. Arguments are overrides, or --dry_run.
exec "$(dirname "$0")/online_run.sh" generate model=gean objective=ppo stream.address=graph "$@"
