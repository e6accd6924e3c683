#!/usr/bin/env bash
# Submit a PPO learner to Slurm. rl_ppo_generator_submitit.sh with the same --log_dir feeds it. See --help.
exec "${PYTHON:-python}" "$(dirname "$0")/online_jobs.py" trainer "$@"
