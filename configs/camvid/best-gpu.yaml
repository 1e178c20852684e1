# All of DINOv2-base fine-tuned, with scales and crops. It needs a GPU, and has taken only a few steps.
# Every value is our choice, from common practice, and has not been tuned.
data:
  name: camvid
  size: [728, 966]
  workers: 4
augmentation:
  zoom: [0.7, 1.4]
  crop: [518, 518]
  colour: 0.2
model:
  encoder: facebook/dinov2-base
  decoder: light
  options:
    blocks: [2, 5, 8, 11]
    widths: [256, 64, 48]
    detail: 32
    residuals: [2, 1, 1]
    trained_blocks: 12
  pretrained: true
  stride: 4
  dropout: 0.02
likelihood:
  name: logit_noise
train:
  steps: 12000
  batch_size: 8
  learning_rate: 0.0005
  backbone_rate: 0.1
  layer_decay: 0.8
  validate_every: 2000
  validation_samples: 2
  checkpoint_every: 500
eval:
  sampler: tta
  samples: 6
