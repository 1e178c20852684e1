claim: Combining aleatoric and epistemic uncertainty gives better calibration and a lower predictive loss than either alone.
source: Kendall and Gal (2017), “What Uncertainties Do We Need in Bayesian Deep Learning for Computer Vision?”
link: https://arxiv.org/abs/1703.04977
about: >-
  Kendall and Gal's four models, scored at T = 50. The controls are what a sceptic would use instead:
  the baseline as it is, recalibrated on validation data, and as an ensemble of its three seeds. For
  depth, a model with no learnt noise still needs a distribution, and gets one σ, fitted on validation data.
titles:
  baseline: Plain network
  aleatoric: Learnt noise
  epistemic: MC dropout
  both: MC dropout + learnt noise
seeds: [0, 1, 2]
evaluations:
  test: {}
  recalibrated: {methods: [baseline], recalibrated: true}
  ensemble: {methods: [baseline], ensemble: true}
tests:
  - {metric: nll, of: both, below: aleatoric}
  - {metric: nll, of: both, below: epistemic}
  - {metric: calibration_mse, of: both, below: aleatoric}
  - {metric: calibration_mse, of: both, below: epistemic}
controls:
  - {metric: nll, of: both, below: baseline}
  - {metric: nll, of: both, below: {method: baseline, evaluation: recalibrated}}
  - {metric: calibration_mse, of: both, below: baseline}
  - {metric: calibration_mse, of: both, below: {method: baseline, evaluation: recalibrated}}
figures: [nll, calibration_mse, ause]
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
      epistemic: {likelihood.name: softmax}
      both: {}
    controls:
      - {metric: nll, of: both, below: {method: baseline, evaluation: ensemble}}
      - {metric: calibration_mse, of: both, below: {method: baseline, evaluation: ensemble}}
      - {metric: ece, of: both, below: aleatoric}
      - {metric: ece, of: both, below: epistemic}
      - {metric: miou, of: both, above: baseline}
    figures: [ece, miou]
    published: >-
      Kendall and Gal (2017) give a calibration_mse of 0.00501 for the baseline, 0.00272 for aleatoric,
      0.007 for epistemic and 0.00214 for the two together, and no nll. Theirs is an FC-DenseNet trained from scratch,
      with dropout of 0.2 throughout; ours a decoder on a frozen, pretrained DINOv2, with dropout of 0.02.
  CamVid from scratch:
    recipes: [camvid/paper-small]
    settings: {eval.novelty: null}
    seeds: [0]
    inherits_tests: false
    methods:  # `both` keeps its step 1,500, the last on crops, so the other stops there.
      epistemic: {likelihood.name: softmax, train.steps: 1500, train.whole_images: 0}
      both: {}
    evaluations:  # With dropout off, the two networks are the baseline and the aleatoric model.
      test: {limit: 30}
      dropout off: {limit: 30, sampler: single_pass}
    tests:
      - {metric: nll, of: both, below: {method: both, evaluation: dropout off}}
      - {metric: nll, of: both, below: epistemic}
      - {metric: calibration_mse, of: both, below: {method: both, evaluation: dropout off}}
      - {metric: calibration_mse, of: both, below: epistemic}
    controls:
      - {metric: nll, of: both, below: {method: epistemic, evaluation: dropout off}}
      - {metric: calibration_mse, of: both, below: {method: epistemic, evaluation: dropout off}}
      - {metric: miou, of: both, above: {method: epistemic, evaluation: dropout off}}
    figures: [nll, calibration_mse, ause, ece, miou, kind_correlation]
    published: >-
      Kendall and Gal (2017) give a calibration_mse of 0.00501 for the baseline, 0.00272 for aleatoric,
      0.007 for epistemic and 0.00214 for the two together, and a miou of 0.671, 0.674, 0.672 and 0.675.
      Theirs is an FC-DenseNet103 at full resolution. Ours is an FC-DenseNet56 at half the resolution,
      trained for 1,500 steps. Our baseline and aleatoric model are the other two with dropout off.
  NYUv2:
    recipes: [nyuv2/quick]
    methods:
      baseline: {likelihood.name: mse, likelihood.beta: null, model.dropout: 0}
      aleatoric: {model.dropout: 0}
      epistemic: {likelihood.name: mse, likelihood.beta: null}
      both: {}
    controls:
      - {metric: nll, of: both, below: {method: baseline, evaluation: ensemble}}
      - {metric: calibration_mse, of: both, below: {method: baseline, evaluation: ensemble}}
      - {metric: auce, of: both, below: aleatoric}
      - {metric: auce, of: both, below: epistemic}
      - {metric: abs_rel, of: both, below: baseline}
    figures: [auce, abs_rel]
    published: >-
      Kendall and Gal (2017) give an abs_rel of 0.117 for the baseline, 0.112 for aleatoric, 0.114 for
      epistemic and 0.110 for the two together, and no calibration or nll on NYUv2. They train from scratch, and state
      no protocol or training set; ours is a frozen, pretrained DINOv2 and 721 frames of a lossy copy.
