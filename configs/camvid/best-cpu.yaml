# The most accurate combined model that we have trained on a CPU. Chosen on the validation split.
# On a processor without bfloat16, add --model.options.bfloat16 false --train.precision float32.
data:
  name: camvid
  size: [504, 672]
  in_memory: true
model:
  encoder: facebook/dinov2-base
  decoder: light
  options:
    blocks: [2, 5, 8, 11]
    widths: [128, 32, 24]
    detail: 16
    residuals: [1, 1, 1]
    guide: 32
    bfloat16: true
  pretrained: true
  cache_features: true
  stride: 2
  dropout: 0.02
likelihood:
  name: logit_noise
  draws: 8
train:
  steps: 3200
  batch_size: 2
  learning_rate: 0.005
  frozen_norm: 0.25  # two frames are too few for BatchNorm
  precision: bfloat16
  validate_every: 4400  # so only at the end
  validation_samples: 2
  checkpoint_every: 1100
eval:
  sampler: tta  # of the four, it has the least nll on validation data
  samples: 6
