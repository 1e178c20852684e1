- source: Kendall and Gal (2017)
  link: https://arxiv.org/abs/1703.04977
  protocol: full
  differences: >-
    Their network is an FC-DenseNet, trained from scratch on a GPU. No spread over seeds is given.
  metrics: [miou, calibration_mse]
  # These are the paper's baseline, and its aleatoric, epistemic and combined models.
  methods:
    Plain network: [0.671, 0.00501]
    Logit noise: [0.674, 0.00272]
    MC dropout: [0.672, 0.007]
    MC dropout + logit noise: [0.675, 0.00214]
