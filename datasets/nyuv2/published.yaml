- source: Kendall and Gal (2017)
  link: https://arxiv.org/abs/1703.04977
  protocol: laina
  differences: >-
    Their network is an FC-DenseNet, trained from scratch on a GPU, and their files are the original
    ones. They state neither the training set nor the protocol, but compare with methods that
    follow the protocol laina.
  metrics: [abs_rel, rmse, log10, delta1]
  # These are the paper's baseline, and its aleatoric, epistemic and combined models.
  methods:
    Plain network: [0.117, 0.517, 0.051, 0.802]
    Heteroscedastic regression: [0.112, 0.508, 0.046, 0.816]
    MC dropout: [0.114, 0.512, 0.049, 0.811]
    MC dropout + heteroscedastic regression: [0.110, 0.506, 0.045, 0.817]
