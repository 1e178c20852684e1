claim: With more data the epistemic share shrinks, and aleatoric uncertainty comes to dominate.
source: Kendall and Gal (2017), “What Uncertainties Do We Need in Bayesian Deep Learning for Computer Vision?”
link: https://arxiv.org/abs/1703.04977
about: >-
  The combined model at T = 5, trained for equal steps on nested shares of the training set, which each
  seed draws anew. The runs on all of it are those of the first claim, and keep their best step. The tests
  ask that aleatoric uncertainty dominates in the end, and a control whether it ever did not. The share's
  level depends on the dropout rate and on T, so its trend says more than its being under a half.
titles:
  eighth: Trained on 1/8
  quarter: Trained on 1/4
  half: Trained on 1/2
  both: Trained on all the data
seeds: [0, 1, 2]
methods:
  eighth: {data.fraction: 0.125, train.keep: last}
  quarter: {data.fraction: 0.25, train.keep: last}
  half: {data.fraction: 0.5, train.keep: last}
  both: {}
evaluations:
  test: {samples: 5}
tests:
  - {metric: epistemic_share, of: both, below: eighth}
  - {metric: epistemic_share, of: both, below: 0.5}
controls:
  - {metric: epistemic_share, of: quarter, below: eighth}
  - {metric: epistemic_share, of: half, below: quarter}
  - {metric: epistemic_share, of: both, below: half}
  - {metric: epistemic_share, of: eighth, above: 0.5}
  - {metric: epistemic_mean, of: both, below: eighth}
  - {metric: aleatoric_mean, of: both, near: eighth}
figures: [epistemic_share, epistemic_mean, aleatoric_mean, nll, training/kept_step]
parts:
  CamVid:
    recipes: [camvid/quick]
    settings:  # the stored records were trained with bilinear upsampling
      model.options: {blocks: [5, 8, 11], widths: [128, 32, 24], detail: 16}
      model.stride: 4
      likelihood.draws: null
      train.steps: 3200
      train.validate_every: 1600
    controls:
      - {metric: logit_variance_mean, of: both, below: quarter}  # the paper's own measure
    figures: [logit_variance_mean, miou]
    published: >-
      On a quarter, a half and all of CamVid, Kendall and Gal (2017) give a variance of the logits of
      0.00196, 0.00166 and 0.00136, an aleatoric entropy of 0.106, 0.156 and 0.111, and a miou of 0.572,
      0.629 and 0.675. They train the whole network from scratch; we train a decoder on a pretrained encoder.
  CamVid from scratch:
    recipes: [camvid/paper-small]
    settings: {eval.novelty: null}
    seeds: [0]
    inherits_tests: false
    methods:  # `both` keeps its step 1,500, the last on crops, so the other stops there.
      quarter: {data.fraction: 0.25, train.keep: last, train.steps: 1500, train.whole_images: 0}
      both: {}
    evaluations:  # at T = 50
      test: {limit: 30}
    tests:
      - {metric: epistemic_share, of: both, below: quarter}
      - {metric: epistemic_share, of: both, below: 0.5}
    controls:
      - {metric: epistemic_mean, of: both, below: quarter}
      - {metric: aleatoric_mean, of: both, near: quarter}
      - {metric: logit_variance_mean, of: both, below: quarter}  # the paper's own measure
    figures: [epistemic_share, epistemic_mean, aleatoric_mean, logit_variance_mean, nll, miou]
    published: >-
      On a quarter and on all of CamVid, Kendall and Gal (2017) give a variance of the logits of 0.00196
      and 0.00136, an aleatoric entropy of 0.106 and 0.111, and a miou of 0.572 and 0.675. Our network is
      smaller, and trained far more briefly.
  NYUv2:
    recipes: [nyuv2/quick]
    figures: [abs_rel]
    published: >-
      On a quarter, a half and all of Make3D, Kendall and Gal (2017) give an epistemic variance of 7.73,
      4.38 and 2.78, and an aleatoric one of 0.506, 0.521 and 0.485, so there the epistemic kind still
      dominates. They train from scratch; ours is a pretrained encoder, and a lossy copy of NYUv2.
