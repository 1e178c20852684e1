- source: the model zoo of RbA (Nayal et al. 2023)
  link: https://github.com/NazirNayal8/RbA
  protocol: anomaly-track
  differences: >-
    A Mask2Former with a Swin-B backbone, trained whole on Cityscapes on GPUs, without outlier data.
  metrics: [ood_ap, ood_fpr95]
  methods:
    RbA: [0.7845, 0.1183]
- source: a results aggregator's entry for Galesso et al. (2023), which we have not checked against the paper
  link: https://arxiv.org/abs/2211.06660
  protocol: anomaly-track
  differences: Trained on Cityscapes on GPUs, without outlier data.
  metrics: [ood_ap, ood_fpr95]
  methods:
    cDNP: [0.856, 0.098]
- source: a results aggregator's entry for Galesso et al. (2024), which we have not checked against the paper
  link: https://arxiv.org/abs/2407.15739
  protocol: anomaly-track
  differences: Trained on Cityscapes on GPUs, without outlier data.
  metrics: [ood_ap]
  methods:
    DOoD: [0.891]
