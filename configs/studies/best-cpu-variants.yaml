about: The best recipes for a CPU on a frozen DINOv2-base, and with a backbone's last four blocks trained.
seeds: [0]
parts:
  CamVid:
    recipes: [camvid/best-cpu]
    settings:  # the stored records were trained with bilinear upsampling and class weights
      model.options:
        {blocks: [2, 5, 8, 11], widths: [128, 32, 24], detail: 16, residuals: [1, 1, 1], bfloat16: true}
      model.stride: 4
      train.class_balance: 0.25
    methods:
      fine-tuned:
        model.encoder: facebook/dinov2-small
        model.options.trained_blocks: 4
        augmentation.zoom: [0.9, 1.2]
        augmentation.crop: [448, 252]  # tall, since height says much of the class
        augmentation.colour: 0.2
        augmentation.views: 6
        train.steps: 2400
        train.batch_size: 4
        train.learning_rate: 0.004
        train.backbone_rate: 0.04
        train.layer_decay: 0.8
        train.validate_every: 1200
        train.checkpoint_every: 200
      base: {eval.novelty: null}
    evaluations:
      - {split: val, sampler: dropout, samples: 2}
      - {methods: [base], sampler: dropout, samples: 3, mirror: true, recalibrated: true}
  NYUv2:
    recipes: [nyuv2/best-cpu]
    methods:
      frozen: {}
      fine-tuned:
        model.options.trained_blocks: 4
        train.steps: 1300
        train.batch_size: 4
        train.learning_rate: 0.001
        train.backbone_rate: 0.05
        train.layer_decay: 0.8
        train.validate_every: 325
        train.validation_samples: 2
        train.checkpoint_every: 325
    evaluations:
      - {split: val, sampler: dropout, samples: 2}
      - {methods: [frozen], recalibrated: true, protocol: laina}
