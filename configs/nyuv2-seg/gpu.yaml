# The combined model for NYUv2's 40 classes, on DeepLabV3+. It needs a GPU, and has not been trained in
# full. Every value is our choice, from common practice, and has not been tuned.
# Kendall and Gal used an earlier DeepLab here, so this is not their network.
data:
  name: nyuv2-seg
  in_memory: true
  workers: 4
augmentation:
  zoom: [0.5, 2.0]
  crop: [448, 576]
  colour: 0.3
model:
  encoder: tu-resnet50
  decoder: deeplabv3plus
  pretrained: true
  stride: 4  # the decoder's own
  dropout: 0.05
likelihood:
  name: logit_noise
train:
  steps: 20000
  batch_size: 8
  learning_rate: 0.0002
  validate_every: 2000
  validation_samples: 2
  checkpoint_every: 500
