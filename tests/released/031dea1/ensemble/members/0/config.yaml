format: 1
name: scenes/tiny
seed: 0
data:
  name: /tmp/stored/segmentation.yaml
  root: null
  size: null
  full_resolution: false
  fold: 0
  ids: null
  fraction: 1.0
  held_out: []
  in_memory: false
  workers: 0
augmentation:
  zoom: null
  zoom_rescales_depth: true
  rotation: 0.0
  crop: null
  mirror: true
  colour: 0.0
  views: null
model:
  encoder: tu-test_resnet
  decoder: fpn
  options: {}
  pretrained: false
  freeze_encoder: false
  cache_features: false
  stride: 1
  dropout: 0.05
  dropout_placement: own
  checkpointing: false
  module: own_networks:Small
likelihood:
  name: logit_noise
  draws: null
  beta: null
  floor: null
  log_depth: null
  learn_floor: null
  temperature: null
  evidence_penalty: null
  rank: null
train:
  steps: 4
  batch_size: 4
  micro_batch_size: null
  learning_rate: 0.003
  warmup: 0.05
  frozen_norm: 0.0
  weight_decay: 0.05
  clip_norm: 1.0
  precision: auto
  compile: false
  start_from: null
  keep: best
  validate_every: 500
  validation_samples: 2
  checkpoint_every: 2
  optimiser: adamw
  momentum: 0.9
  schedule: cosine
  mean_warmup: 0.0
  whole_images: 0.0
  whole_batch_size: 1
  snapshots: 0
  swag: 0.0
  class_balance: 0.0
  dice_weight: 0.0
  backbone_rate: 1.0
  layer_decay: 1.0
distill:
  teacher: null
  samples: 8
  altered: 0.5
  views: 2
eval:
  samples: 3
  sampler: null
  novelty: combined
  scores: []
  metrics: []
wandb:
  enabled: false
  project: pixeldoubt
  entity: null
  offline: false
trained_on:
  name: segmentation
  task: segmentation
  size: null
  classes:
  - a
  - b
  - c
  ignore:
  - 255
  palette: []
