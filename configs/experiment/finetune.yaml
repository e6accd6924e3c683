# @package _global_
# Go on from the shipped policy, or from what init names: first the head, then everything.
defaults:
  - override /model: inherit

init: default
data:
  validation: null
optimizer:
  steps: 400
  head_only_steps: 100
  learning_rate: 5e-4
  warmup_steps: 20
  validate_every: 50
