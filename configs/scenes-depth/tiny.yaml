# A few seconds of training, to try a command or a cluster. Its scores mean nothing.
data:
  name: scenes-depth
model:
  encoder: tu-test_resnet
  decoder: fpn
likelihood:
  name: laplace
  beta: 0.5
  log_depth: true
train:
  steps: 20
  batch_size: 4
  learning_rate: 0.003
  validation_samples: 2
  checkpoint_every: 10
eval:
  samples: 4
