# Kendall and Gal's combined model for CamVid. It needs a GPU, and has not been trained in full.
# A value marked "ours" is one that the paper does not give. It is a choice, and has not been tuned.
data:
  name: camvid
  in_memory: true
  workers: 2
augmentation:
  crop: [224, 224]
  mirror: true  # ours
model:
  encoder: fc-densenet103
  decoder: fc-densenet
  dropout: 0.2
  dropout_placement: own  # after every convolution but the first, the last and those that upsample
likelihood:
  name: logit_noise
  draws: 20  # ours
train:
  optimiser: rmsprop  # ours: a decay of 0.9, and no momentum
  learning_rate: 0.001
  schedule: constant
  warmup: 0
  weight_decay: 0.0001  # ours: not on biases or BatchNorm
  clip_norm: null  # ours
  precision: float32  # ours
  batch_size: 4
  whole_batch_size: 1
  steps: 80000  # ours: about 650 epochs of crops, and then 50 of whole images
  whole_images: 0.25  # ours
  keep: best  # ours
  validate_every: 2000
  checkpoint_every: 500
eval:
  samples: 50
