# The most accurate combined model that we have trained on a CPU. Chosen on the validation split.
# On a processor without bfloat16, add --model.options.bfloat16 false --train.precision float32.
data:
  name: nyuv2
  size: [252, 336]
  in_memory: true
model:
  encoder: facebook/dinov2-base
  decoder: light
  options:
    blocks: [5, 7, 9, 11]
    widths: [128, 32, 16]
    detail: 8
    residuals: [3, 1, 0]
    bfloat16: true
  pretrained: true
  cache_features: true
  stride: 4
  dropout: 0.02
likelihood:
  name: laplace
  beta: 1
  log_depth: true
train:
  steps: 2400
  batch_size: 8
  learning_rate: 0.0015
  frozen_norm: 0.9  # a batch's own statistics would hide how deep its rooms are
  precision: bfloat16
  validate_every: 800
  validation_samples: 4
  checkpoint_every: 800
eval:
  sampler: tta  # of the four, it has the least nll on validation data
  samples: 6
