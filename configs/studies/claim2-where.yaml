claim: Aleatoric uncertainty is largest at boundaries, and on small or distant objects.
source: Kendall and Gal (2017), “What Uncertainties Do We Need in Bayesian Deep Learning for Computer Vision?”
link: https://arxiv.org/abs/1703.04977
about: >-
  Each test is a ratio of two means over pixels, which the claim puts above 1. The baseline is the
  control: a plain softmax is unsure at boundaries too, and one σ for all of log depth grows with
  distance when it is given in metres. The runs and their records are those of the first claim.
titles:
  baseline: Plain network
  aleatoric: Learnt noise
  both: MC dropout + learnt noise
seeds: [0, 1, 2]
tests:
  - {metric: aleatoric/boundary/0 px, per: aleatoric/boundary/from 16 px, of: both, above: 1}
controls:
  - {metric: aleatoric/boundary/0 px, per: aleatoric/boundary/from 16 px, of: aleatoric, above: baseline}
figures: [aleatoric/boundary]
parts:
  CamVid:
    recipes: [camvid/quick]
    settings:  # the stored records were trained with bilinear upsampling
      model.options: {blocks: [5, 8, 11], widths: [128, 32, 24], detail: 16}
      model.stride: 4
      likelihood.draws: null
      train.steps: 3200
      train.validate_every: 1600
    methods:
      baseline: {likelihood.name: softmax, model.dropout: 0}
      aleatoric: {model.dropout: 0}
      both: {}
    tests:  # the entropy, and then the noise that the head has learnt
      - {metric: aleatoric/size/under 0.1%, per: aleatoric/size/from 10%, of: both, above: 1}
      - {metric: logit_sigma/boundary/0 px, per: logit_sigma/boundary/from 16 px, of: both, above: 1}
      - {metric: logit_sigma/size/under 0.1%, per: logit_sigma/size/from 10%, of: both, above: 1}
    controls:
      - {metric: aleatoric/size/under 0.1%, per: aleatoric/size/from 10%, of: aleatoric, above: baseline}
      - {metric: logit_sigma/boundary/0 px, per: logit_sigma/boundary/from 16 px, of: aleatoric, above: 1}
      - {metric: logit_sigma/size/under 0.1%, per: logit_sigma/size/from 10%, of: aleatoric, above: 1}
    figures: [logit_sigma/boundary, error/boundary, aleatoric/size, logit_sigma/size, error/size]
    published: >-
      Kendall and Gal (2017) show this in pictures, and give no figure. CamVid has no depth, so size
      stands in for distance.
  CamVid from scratch:
    recipes: [camvid/paper-small]
    settings: {eval.novelty: null}
    seeds: [0]
    inherits_tests: false
    methods:
      both: {}
    evaluations:
      test: {limit: 30}
    tests:
      - {metric: aleatoric/boundary/0 px, per: aleatoric/boundary/from 16 px, above: 1}
      - {metric: aleatoric/size/under 0.1%, per: aleatoric/size/from 10%, above: 1}
      - {metric: logit_sigma/boundary/0 px, per: logit_sigma/boundary/from 16 px, above: 1}
      - {metric: logit_sigma/size/under 0.1%, per: logit_sigma/size/from 10%, above: 1}
    figures: [aleatoric/boundary, logit_sigma/boundary, aleatoric/size, logit_sigma/size]
    published: Kendall and Gal (2017) show this in pictures, and give no figure.
  NYUv2:
    recipes: [nyuv2/quick]
    methods:
      baseline: {likelihood.name: mse, likelihood.beta: null, model.dropout: 0}
      aleatoric: {model.dropout: 0}
      both: {}
    tests:  # in square metres, and then relative to the target
      - {metric: aleatoric/depth/4-8 m, per: aleatoric/depth/1-2 m, of: both, above: 1}
      - {metric: aleatoric_relative/boundary/0 px, per: aleatoric_relative/boundary/from 16 px, of: both, above: 1}
    controls:
      - {metric: aleatoric/depth/4-8 m, per: aleatoric/depth/1-2 m, of: aleatoric, above: baseline}
      - {metric: aleatoric_relative/depth/4-8 m, per: aleatoric_relative/depth/1-2 m, of: both, above: 1}
      - {metric: aleatoric_relative/boundary/0 px, per: aleatoric_relative/boundary/from 16 px, of: aleatoric, above: baseline}
    figures: [aleatoric_relative/boundary, error/boundary, aleatoric/depth, aleatoric_relative/depth, error/depth]
    published: >-
      Kendall and Gal (2017) show this in pictures, and give no figure. Our lossy copy has in-painted
      depth in steps of 3.9 cm, and no labels from which to tell an object's size.
