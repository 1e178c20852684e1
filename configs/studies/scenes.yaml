about: Kendall and Gal's four models for segmentation, on the generated scenes.
recipes: [scenes/quick]
methods:
  baseline: {likelihood.name: softmax, model.dropout: 0}
  aleatoric: {model.dropout: 0}
  epistemic: {likelihood.name: softmax}
  both: {}
seeds: [0, 1, 2]
evaluations:
  - split: test
  - split: ood
