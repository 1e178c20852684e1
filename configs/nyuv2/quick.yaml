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
  dropout: 0.05
likelihood:
  name: beta_nll
  log_depth: true
train:
  steps: 1500
  batch_size: 4
  learning_rate: 0.003
  validate_every: 750
  validation_samples: 2
  checkpoint_every: 250
