# The combined model on a frozen DINOv2, for a CPU: nyuv2/quick, carried over and not tuned.
data:
  name: cityscapes-depth
  size: [224, 448]
  in_memory: true
model:
  encoder: facebook/dinov2-small
  decoder: light
  options:
    blocks: [8, 11]
    widths: [128, 16, 16]
    detail: 8
  pretrained: true
  cache_features: true
  stride: 4
  dropout: 0.1
likelihood:
  name: beta_nll
  beta: 0.5
  log_depth: true
train:
  steps: 2000
  batch_size: 8
  learning_rate: 0.003
  validate_every: 1000
  validation_samples: 4
  checkpoint_every: 250
