# `quick` on DINOv2-base, to see what that does for the novelty map. It leaves out mirroring, which
# would double the backbone's work. It upsamples bilinearly, and has about half the steps.
data:
  name: camvid
  in_memory: true
augmentation:
  mirror: false
model:
  encoder: facebook/dinov2-base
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
  steps: 1600
  batch_size: 2
  learning_rate: 0.008
  frozen_norm: 0.25  # two frames are too few for BatchNorm
  validate_every: 1600
  validation_samples: 2
  checkpoint_every: 250
