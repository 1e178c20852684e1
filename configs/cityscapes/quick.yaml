# The combined model on a frozen DINOv2, for a CPU: camvid/quick without its guide, and not tuned.
data:
  name: cityscapes
  size: [336, 672]
  in_memory: true
model:
  encoder: facebook/dinov2-small
  decoder: light
  options:
    blocks: [5, 8, 11]
    widths: [128, 32, 24]
    detail: 16
  pretrained: true
  cache_features: true
  stride: 4
  dropout: 0.02
likelihood:
  name: logit_noise
train:
  steps: 8000
  batch_size: 2
  learning_rate: 0.008
  validate_every: 4000
  validation_samples: 2
  checkpoint_every: 250
