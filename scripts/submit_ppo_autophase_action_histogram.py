#!/usr/bin/env python
"""Submit PPO with the Autophase MLP and several seeds: a learner and its generators for each."""

from online_jobs import sweep

if __name__ == "__main__":
    sweep(__doc__, ["mlp"])
