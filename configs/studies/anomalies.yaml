about: The default novelty map on real road anomalies, which only report. Both models know CamVid alone.
methods:
  novelty: {eval.scores: [knn, mahalanobis, max_logit]}
evaluations:
  - {samples: 5, dataset: road-anomaly}
  - {samples: 5, dataset: smiyc-anomaly}
  - {samples: 5, dataset: smiyc-obstacle}
parts:
  DINOv2-small:
    recipes: [camvid/quick]
    settings:  # the stored records were trained with bilinear upsampling
      model.options: {blocks: [5, 8, 11], widths: [128, 32, 24], detail: 16}
      model.stride: 4
      likelihood.draws: null
      train.steps: 3200
      train.validate_every: 1600
  DINOv2-base:
    recipes: [camvid/base]
