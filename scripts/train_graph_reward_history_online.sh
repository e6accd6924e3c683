#!/usr/bin/env bash
# PPO with GEAN, fed by generate_graph_reward_history_online.sh. Arguments are overrides, or --dry_run.
exec "$(dirname "$0")/online_run.sh" train model=gean objective=ppo stream.address=graph "$@"
