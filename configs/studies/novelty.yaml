about: >-
  The default novelty map on held-out classes and on the other data set. The same runs show whether
  last-layer Laplace rises there, and falls with more data.
parts:
  CamVid:
    recipes: [camvid/quick]
    settings:  # the stored records were trained with bilinear upsampling
      model.options: {blocks: [5, 8, 11], widths: [128, 32, 24], detail: 16}
      model.stride: 4
      likelihood.draws: null
      train.steps: 3200
      train.validate_every: 1600
    methods:
      novelty: {eval.scores: [knn, mahalanobis, max_logit]}
      novelty no cars: {data.held_out: [Car]}
      novelty no people: {data.held_out: [Pedestrian, Bicyclist]}
      laplace quarter: {data.fraction: 0.25, train.keep: last, eval.novelty: null}
    evaluations:
      - {methods: [novelty, novelty no cars, novelty no people], samples: 5}
      - {methods: [novelty, laplace quarter], samples: 6, sampler: laplace, scores: []}
      - {methods: [novelty], samples: 6, sampler: laplace, scores: [], dataset: nyuv2}
  NYUv2:
    recipes: [nyuv2/quick]
    methods:
      novelty: {}
      laplace quarter: {data.fraction: 0.25, train.keep: last, eval.novelty: null}
    evaluations:
      - {samples: 6, sampler: laplace}
      - {methods: [novelty], samples: 6, sampler: laplace, dataset: camvid}
