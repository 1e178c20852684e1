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
    trained_blocks: 4
  pretrained: true
  cache_features: true
  stride: 4
  dropout: 0.02
likelihood:
  name: laplace
  beta: 1
  log_depth: true
train:
  steps: 1300
  batch_size: 4
  learning_rate: 0.001
  backbone_rate: 0.05
  layer_decay: 0.8
  frozen_norm: 0.9  # a batch's own statistics would hide how deep its rooms are
  precision: bfloat16
  validate_every: 325
  validation_samples: 2
  checkpoint_every: 325
eval:
  sampler: tta  # of the four, it has the least nll on validation data
  samples: 6
