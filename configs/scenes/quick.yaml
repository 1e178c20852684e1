# The combined model on the generated scenes: a small U-Net from scratch, in about a minute.
data:
  name: scenes
  in_memory: true
model:
  encoder: tu-test_resnet  # timm's smallest ResNet
  decoder: unet
  options:
    encoder_depth: 4
    decoder_channels: [48, 32, 24, 16]
  dropout: 0.02
  dropout_placement: everywhere  # unseen colours and patterns show first in the encoder
likelihood:
  name: logit_noise
train:
  steps: 500
  batch_size: 4
  learning_rate: 0.01
  validate_every: 250
  validation_samples: 2
eval:
  samples: 10
