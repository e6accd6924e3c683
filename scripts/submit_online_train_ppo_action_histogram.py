#!/usr/bin/env python
"""Submit PPO with each of the five graph encoders and several seeds: a learner and its generators for each."""

from online_jobs import sweep

if __name__ == "__main__":
    sweep(__doc__, ["gcn", "ggc", "gin", "gat", "gean"])
