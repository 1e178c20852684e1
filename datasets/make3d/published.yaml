- source: Kendall and Gal (2017)
  link: https://arxiv.org/abs/1703.04977
  protocol: laina
  differences: >-
    Their network is an FC-DenseNet, trained from scratch on a GPU. No spread over seeds is given.
  metrics: [abs_rel, rmse, log10]
  # These are the paper's baseline, and its aleatoric, epistemic and combined models.
  methods:
    Plain network: [0.167, 3.92, 0.064]
    Heteroscedastic regression: [0.149, 3.93, 0.061]
    MC dropout: [0.162, 3.87, 0.064]
    MC dropout + heteroscedastic regression: [0.149, 4.08, 0.063]
