#!/usr/bin/env bash
# Submit generators to Slurm, for rl_ppo_trainer_submitit.sh with the same --log_dir. See --help.
exec "${PYTHON:-python}" "$(dirname "$0")/online_jobs.py" generators "$@"
