about: Four ways to sample the weights, on validation data. SWAG needs a training of its own.
parts:
  CamVid:
    recipes: [camvid/quick]
    settings: {data.held_out: [Car]}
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
