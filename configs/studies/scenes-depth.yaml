about: Kendall and Gal's four models for depth, on the generated scenes.
recipes: [scenes-depth/quick]
methods:
  baseline: {likelihood.name: mse, model.dropout: 0}
  aleatoric: {model.dropout: 0}
  epistemic: {likelihood.name: mse}
  both: {}
seeds: [0, 1, 2]
evaluations:
  - split: test
  - split: ood
