# @package _global_
# A warm start from searched sequences. Larger steps or an entropy bonus would undo what was cloned.
cloning:
  programs: 120
objective:
  entropy: 0.0
optimizer:
  updates: 40
  learning_rate: 4e-4
  validate_every: 10
