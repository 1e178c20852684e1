# The combined model on the generated scenes: a small U-Net from scratch, in about a minute.
data:
  name: scenes
  in_memory: true
model:
  encoder: tu-test_resnet
  decoder: unet
  options:
    encoder_depth: 4
    decoder_channels: [48, 32, 24, 16]
  dropout: 0.1
  dropout_placement: decoder
likelihood:
  name: logit_noise
train:
  steps: 400
  batch_size: 4
  learning_rate: 0.01
  validate_every: 200
eval:
  samples: 10
