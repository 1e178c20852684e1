about: Two seeds of the best recipes for a CPU, mirrored and recalibrated. CamVid's is on DINOv2-small.
methods:
  both: {}
seeds: [0, 1]
parts:
  CamVid:
    recipes: [camvid/best-cpu]
    settings:  # the stored records were trained with bilinear upsampling and class weights
      model.options:
        {blocks: [2, 5, 8, 11], widths: [128, 32, 24], detail: 16, residuals: [1, 1, 1], bfloat16: true}
      model.stride: 4
      train.class_balance: 0.25
      eval.sampler: null  # and scored by dropout
      eval.samples: 50
    methods:
      both: {model.encoder: facebook/dinov2-small, train.steps: 8800}
    evaluations:
      - {samples: 3, mirror: true, recalibrated: true}
  NYUv2:
    recipes: [nyuv2/best-cpu]
    settings: {eval.sampler: null, eval.samples: 50}  # the stored records were scored by dropout
    evaluations:
      - {samples: 3, mirror: true, recalibrated: true, protocol: laina}
      - {samples: 3, mirror: true, recalibrated: true, protocol: eigen}
