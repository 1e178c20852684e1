about: The most accurate combined models that we have trained on a CPU, mirrored and recalibrated.
settings: {eval.sampler: null, eval.samples: 50}  # its records are of dropout
methods:
  both: {}
seeds: [0, 1]
parts:
  CamVid:
    recipes: [camvid/best-cpu]
    evaluations:
      - {samples: 3, mirror: true, recalibrated: true}
  NYUv2:
    recipes: [nyuv2/best-cpu]
    evaluations:
      - {samples: 3, mirror: true, recalibrated: true, protocol: laina}
      - {samples: 3, mirror: true, recalibrated: true, protocol: eigen}
