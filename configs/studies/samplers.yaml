about: Four ways to sample the weights, on validation data. SWAG needs a training of its own.
parts:
  CamVid:
    recipes: [camvid/quick]
    settings:  # the stored records were trained with bilinear upsampling
      model.options: {blocks: [5, 8, 11], widths: [128, 32, 24], detail: 16}
      model.stride: 4
      likelihood.draws: null
      train.steps: 3200
      train.validate_every: 1600
      data.held_out: [Car]
    methods:
      novelty no cars: {}
      swag no cars: {train.swag: 0.25, eval.novelty: null}
    evaluations:
      - {methods: [novelty no cars], split: val, samples: 6}
      - {methods: [novelty no cars], split: val, samples: 6, sampler: laplace}
      - {methods: [novelty no cars], split: val, samples: 6, sampler: tta}
      - {methods: [swag no cars], split: val, samples: 6, sampler: swag}
  NYUv2:
    recipes: [nyuv2/quick]
    methods:
      novelty: {}
      swag: {train.swag: 0.25, eval.novelty: null}
    evaluations:
      - {methods: [novelty], split: val, samples: 6}
      - {methods: [novelty], split: val, samples: 6, sampler: laplace}
      - {methods: [novelty], split: val, samples: 6, sampler: tta}
      - {methods: [swag], split: val, samples: 6, sampler: swag}
