about: Kendall and Gal's four models for CamVid, in their own set-up. It needs a GPU.
recipes: [camvid/paper]
methods:
  baseline: {likelihood.name: softmax, model.dropout: 0}
  aleatoric: {model.dropout: 0}
  epistemic: {likelihood.name: softmax}
  both: {}
seeds: [0, 1, 2]
