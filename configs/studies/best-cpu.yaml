about: The most accurate combined models that we have trained on a CPU, mirrored and recalibrated.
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
