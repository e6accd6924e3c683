# @package _global_
# The paper's schedule and ranking, for a GPU. Its temperature for the MLP is 0.05.
objective:
  temperature: 0.002
  examples: 0
optimizer:
  steps: 10000
  learning_rate: 3e-4
  warmup_steps: 500
  weight_decay: 0
  batch_nodes: 80000
