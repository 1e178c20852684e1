# The combined model on a frozen DINOv2, for a CPU. Chosen on the validation split.
data:
  name: camvid
  in_memory: true
model:
  encoder: facebook/dinov2-small
  decoder: light
  options:
    blocks: [5, 8, 11]
    widths: [128, 32, 24]
    detail: 16
    guide: 32
  pretrained: true
  cache_features: true
  stride: 2
  dropout: 0.02
likelihood:
  name: logit_noise
  draws: 8
train:
  steps: 2700
  batch_size: 2
  learning_rate: 0.008
  frozen_norm: 0.25  # two frames are too few for BatchNorm
  validate_every: 1350
  validation_samples: 2
  checkpoint_every: 250
eval:
  scores: [object_novelty]
