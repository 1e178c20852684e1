- source: Kendall and Gal (2017)
  link: https://arxiv.org/abs/1703.04977
  differences: >-
    Their network is an FC-DenseNet, trained from scratch on a GPU. No spread over seeds is given.
  metrics: [miou, calibration_mse]
  methods:
    baseline: [0.671, 0.00501]
    aleatoric: [0.674, 0.00272]
    epistemic: [0.672, 0.007]
    both: [0.675, 0.00214]
