claim: Epistemic uncertainty is largest on what training underrepresents.
source: Kendall and Gal (2017), “What Uncertainties Do We Need in Bayesian Deep Learning for Computer Vision?”
link: https://arxiv.org/abs/1703.04977
about: >-
  The combined model at T = 5, on rare and held-out classes, on the other data set, and under one
  corruption each of sensor, lens and weather. A ratio is of the mean on out-of-distribution pixels to
  that on the others. The controls ask whether aleatoric uncertainty stays put, or at least rises less.
titles:
  both: MC dropout + learnt noise
  no people: Trained without people
seeds: [0, 1, 2]
tests:
  - {metric: epistemic_ratio, of: {method: both, evaluation: other data}, above: 1}
  - {metric: epistemic_mean, of: {method: both, evaluation: noise}, above: both}
  - {metric: epistemic_mean, of: {method: both, evaluation: blur}, above: both}
  - {metric: epistemic_mean, of: {method: both, evaluation: fog}, above: both}
controls:
  - {metric: aleatoric_ratio, of: {method: both, evaluation: other data}, near: 1}
  - {metric: aleatoric_mean, of: {method: both, evaluation: noise}, near: both}
  - {metric: aleatoric_mean, of: {method: both, evaluation: blur}, near: both}
  - {metric: aleatoric_mean, of: {method: both, evaluation: fog}, near: both}
  - {metric: epistemic_share, of: {method: both, evaluation: noise}, above: both}
  - {metric: epistemic_share, of: {method: both, evaluation: blur}, above: both}
  - {metric: epistemic_share, of: {method: both, evaluation: fog}, above: both}
figures: [epistemic_mean, aleatoric_mean, epistemic_share, ood_auroc_epistemic, ood_auroc_aleatoric]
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
      both: {}
      no people: {data.held_out: [Pedestrian, Bicyclist]}
    evaluations:
      test: {samples: 5}
      other data: {methods: [both], samples: 5, dataset: nyuv2}
      noise: {methods: [both], samples: 5, corruption: noise, severity: 3}
      blur: {methods: [both], samples: 5, corruption: blur, severity: 3}
      fog: {methods: [both], samples: 5, corruption: fog, severity: 3}
    tests:
      - {metric: epistemic/rarity/0.1-1%, per: epistemic/rarity/from 10%, of: both, above: 1}
      - {metric: epistemic_ratio, of: no people, above: 1}
    controls:
      - {metric: epistemic_ratio, per: aleatoric_ratio, of: {method: both, evaluation: other data}, above: 1}
      - {metric: aleatoric/rarity/0.1-1%, per: aleatoric/rarity/from 10%, of: both, near: 1}
      - {metric: epistemic/rarity/0.1-1%, per: aleatoric/rarity/0.1-1%, of: both, above: {metric: epistemic/rarity/from 10%, per: aleatoric/rarity/from 10%}}
      - {metric: aleatoric_ratio, of: no people, near: 1}
      - {metric: epistemic_ratio, per: aleatoric_ratio, of: no people, above: 1}
      # People are small, and mostly boundary, also to a model that has learnt them.
      - {metric: epistemic_unseen, of: no people, above: {method: both, metric: epistemic/class/Pedestrian}}
      - {metric: epistemic_unseen, of: no people, above: {method: both, metric: epistemic/class/Bicyclist}}
      - {metric: logit_variance_ratio, of: no people, above: 1}  # the paper's own measure
      - {metric: logit_variance_ratio, of: {method: both, evaluation: other data}, above: 1}
    figures: [logit_variance_mean]
    published: >-
      From CamVid to NYUv2, Kendall and Gal (2017) give a variance of the logits that rises from 0.00136
      to 0.0118, 8.7 times, and an aleatoric entropy that rises from 0.111 to 0.264, 2.4 times. They train
      from scratch, with dropout throughout. Our encoder is pretrained on many kinds of scene, and has no
      dropout; the held-out people stay in the photos, without labels.
  CamVid from scratch:
    recipes: [camvid/paper-small]
    settings: {eval.novelty: null}
    seeds: [0]
    inherits_tests: false
    methods:
      both: {}
    evaluations:  # at T = 50
      test: {limit: 30}
      other data: {limit: 12, dataset: nyuv2}
    tests:
      - {metric: epistemic_ratio, of: {evaluation: other data}, above: 1}
      - {metric: epistemic/rarity/0.1-1%, per: epistemic/rarity/from 10%, above: 1}
    controls:
      - {metric: aleatoric_ratio, of: {evaluation: other data}, near: 1}
      - {metric: epistemic_ratio, per: aleatoric_ratio, of: {evaluation: other data}, above: 1}
      - {metric: logit_variance_ratio, of: {evaluation: other data}, above: 1}  # the paper's own measure
    figures: [epistemic_mean, aleatoric_mean, logit_variance_mean, ood_auroc_epistemic, ood_auroc_aleatoric]
    published: >-
      From CamVid to NYUv2, Kendall and Gal (2017) give a variance of the logits that rises 8.7 times,
      and an aleatoric entropy that rises 2.4 times. Our network is smaller, and trained far more briefly.
  NYUv2:
    recipes: [nyuv2/quick]
    methods:
      both: {}
    evaluations:
      test: {samples: 5}
      other data: {samples: 5, dataset: camvid}
      noise: {samples: 5, corruption: noise, severity: 3}
      blur: {samples: 5, corruption: blur, severity: 3}
      fog: {samples: 5, corruption: fog, severity: 3}
    tests:
      - {metric: epistemic_ratio, per: aleatoric_ratio, of: {method: both, evaluation: other data}, above: 1}
    published: >-
      Kendall and Gal (2017) train on Make3D, and on NYUv2 give an epistemic variance that rises from
      2.78 to 4.87, and an aleatoric one that goes from 0.485 to 0.461. Variances in square metres grow
      with the predicted depth, and streets are deeper than rooms, so the ratio of the two ratios is a test.
