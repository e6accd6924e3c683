defaults:
  - train_schema
  - _self_
  - model: gean
  - objective: nvp
  - speed: plain
  - ablation: null
  - experiment: null

compiler: llvm
unsafe_passes: false
output: outputs/${model.name}-${objective.name}-${now:%Y%m%d-%H%M%S-%f}
seed: 0
device: auto
jobs: null
init: null # a policy or a pre-trained encoder to start from
mixup: 0 # the chance that two programs of a batch become one
wandb: false

data:
  train: train
  validation: validation # null holds out a tenth of the training programs
  test: test # read only by eval_local.py
  labels: null # a file from `rlcompopt label`; without one, the run labels its programs with `coreset`
  coreset: default
  corpus: null
  flags: []
  max_instructions: 20000

optimizer:
  steps: 1500
  learning_rate: 2e-3
  warmup_steps: 100
  weight_decay: 0.05
  batch_nodes: 40000
  batch_programs: 128
  validate_every: 250
  patience: null # validations without a new best before stopping
  head_only_steps: 0 # the encoder is left as it is for this long
