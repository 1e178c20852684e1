- source: Kendall and Gal (2017)
  link: https://arxiv.org/abs/1703.04977
  differences: >-
    Their network is a DeepLab, trained on a GPU. No spread over seeds is given.
  metrics: [miou]
  methods:
    baseline: [0.365]
    aleatoric: [0.371]
    epistemic: [0.367]
    both: [0.373]
