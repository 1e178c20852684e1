# The `paper` recipe, made small enough for one hour on one CPU core. Only the marked values differ.
data:
  name: camvid
  size: [180, 240]  # half of the paper's height and width
  in_memory: true
augmentation:
  crop: [112, 112]  # the same share of the image as the paper's crops
  mirror: true
model:
  encoder: fc-densenet56  # the paper has fc-densenet103
  decoder: fc-densenet
  dropout: 0.2
  dropout_placement: own
likelihood:
  name: logit_noise
  draws: 20
train:
  optimiser: rmsprop
  learning_rate: 0.001
  schedule: constant
  warmup: 0
  weight_decay: 0.0001
  clip_norm: null
  precision: float32
  batch_size: 4
  whole_batch_size: 1
  steps: 2000  # 16 epochs of crops, and then 1.4 of whole images
  whole_images: 0.25
  keep: best
  validate_every: 500  # four times
  validation_samples: 1  # a pass over the validation split takes as long as 20 steps
  checkpoint_every: 100  # every three minutes
eval:
  samples: 50
