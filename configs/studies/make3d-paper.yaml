about: Kendall and Gal's four models for Make3D, in their own set-up. It needs a GPU.
recipes: [make3d/paper]
methods:
  baseline: {likelihood.name: l1, model.dropout: 0}
  aleatoric: {model.dropout: 0}
  epistemic: {likelihood.name: l1}
  both: {}
seeds: [0, 1, 2]
