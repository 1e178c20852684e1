# A few seconds of training, to try a command or a cluster. Its scores mean nothing.
data:
  name: scenes
model:
  encoder: tu-test_resnet
  decoder: fpn
likelihood:
  name: logit_noise
train:
  steps: 20
  batch_size: 4
  learning_rate: 0.003
  validation_samples: 2
  checkpoint_every: 10
eval:
  samples: 4
