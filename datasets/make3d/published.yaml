- source: Kendall and Gal (2017)
  link: https://arxiv.org/abs/1703.04977
  differences: >-
    Their network is an FC-DenseNet, trained from scratch on a GPU. No spread over seeds is given.
  metrics: [abs_rel, rmse, log10]
  methods:
    baseline: [0.167, 3.92, 0.064]
    aleatoric: [0.149, 3.93, 0.061]
    epistemic: [0.162, 3.87, 0.064]
    both: [0.149, 4.08, 0.063]
