about: Kendall and Gal's four models for NYUv2 depth, in their own set-up. It needs a GPU.
recipes: [nyuv2/paper]
methods:
  baseline: {likelihood.name: l1, model.dropout: 0}
  aleatoric: {model.dropout: 0}
  epistemic: {likelihood.name: l1}
  both: {}
seeds: [0, 1, 2]
evaluations:
  - protocol: laina
  - protocol: eigen
