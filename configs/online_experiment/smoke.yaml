# @package _global_
# Seconds, on the sample programs: shows that everything runs, and learns nothing of use.
generators: 1
steps: 10
envs: 4
data:
  train: samples
  validation: samples/cpp
  test: samples
optimizer:
  updates: 3
  batch_episodes: 8
  epochs: 2
  minibatches: 2
  validate_every: 2
