- source: Kendall and Gal (2017)
  link: https://arxiv.org/abs/1703.04977
  protocol: full
  differences: >-
    Their network is a DeepLab, trained on a GPU. No spread over seeds is given.
  metrics: [miou]
  # These are the paper's baseline, and its aleatoric, epistemic and combined models.
  methods:
    Plain network: [0.365]
    Logit noise: [0.371]
    MC dropout: [0.367]
    MC dropout + logit noise: [0.373]
