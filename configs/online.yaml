# For `rlcompopt train objective=ppo|grpo` and `rlcompopt generate`. docs/online.md explains each key.
defaults:
  - online_schema
  - _self_
  - model: mlp
  - objective: ppo
  - online_experiment: null # chosen with experiment=NAME

compiler: llvm
unsafe_passes: false
steps: 45
start: null
output: outputs/${model.name}-${objective.name}-${now:%Y%m%d-%H%M%S-%f}
seed: 0
device: auto
jobs: null
wandb: false

generators: 0
serial: false
envs: 8

data:
  train: train:files
  validation: validation
  test: test # read only by eval_local.py
  corpus: null
  flags: []
  min_instructions: 100
  max_instructions: 1500
  validation_programs: 120
  validation_instructions: 3000

optimizer:
  updates: 100
  batch_episodes: 64
  epochs: 3
  minibatches: 4
  batch_nodes: 40000
  learning_rate: 1e-3
  validate_every: 20
  checkpoint_every: 5

cloning:
  programs: 0
  coreset: default
  margin: 0.25
  epochs: 16
  batch_episodes: 8
  learning_rate: 2e-3
  noise: 0.1

stream:
  address: null
  keys: null
  client: generator
  max_lag: 4
  backlog: 2
  max_message_mb: 64
  timeout: 30
  patience: 3600
