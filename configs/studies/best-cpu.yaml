about: Two seeds of the best recipes for a CPU, mirrored and recalibrated. CamVid's is on DINOv2-small.
settings: {eval.sampler: null, eval.samples: 50}  # its records are of dropout
methods:
  both: {}
seeds: [0, 1]
parts:
  CamVid:
    recipes: [camvid/best-cpu]
    methods:
      both: {model.encoder: facebook/dinov2-small, train.steps: 8800}
    evaluations:
      - {samples: 3, mirror: true, recalibrated: true}
  NYUv2:
    recipes: [nyuv2/best-cpu]
    evaluations:
      - {samples: 3, mirror: true, recalibrated: true, protocol: laina}
      - {samples: 3, mirror: true, recalibrated: true, protocol: eigen}
