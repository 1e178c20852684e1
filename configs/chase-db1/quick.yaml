# Thin structures in a few large images: a shallow U-Net on crops at full resolution, for a CPU.
# Chosen on the validation split.
data:
  name: chase-db1
  full_resolution: true
  in_memory: true
augmentation:
  crop: [128, 128]
  colour: 0.2
model:
  encoder: tu-resnet18
  decoder: unet
  options:
    encoder_depth: 3
    decoder_channels: [48, 24, 16]
  pretrained: true
  dropout: 0.02
likelihood:
  name: softmax
train:
  steps: 1500
  batch_size: 4
  learning_rate: 0.003
  frozen_norm: 0.2
  validate_every: 750
  validation_samples: 2
  checkpoint_every: 250
eval:
  samples: 20
