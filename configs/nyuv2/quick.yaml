# The combined model on a frozen DINOv2, for a CPU. Chosen on the validation split.
data:
  name: nyuv2
  size: [252, 336]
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
  steps: 1000
  batch_size: 8
  learning_rate: 0.003
  validate_every: 500
  validation_samples: 4
  checkpoint_every: 250
