# What a sweep or an array of shards gives to Hydra's launcher: the number of a job.
defaults:
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

job: 0

hydra:
  output_subdir: null
  job:
    name: rlcompopt
  sweep:
    subdir: .
