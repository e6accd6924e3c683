# @package _global_
# Seconds, on the sample programs: shows that everything runs, and learns nothing of use.
data:
  train: samples
  validation: samples/cpp
  test: samples
optimizer:
  steps: 20
  warmup_steps: 2
  validate_every: 10
