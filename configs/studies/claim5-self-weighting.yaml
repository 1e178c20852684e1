claim: A likelihood's self-weighting matters on images, where it shifts error from quiet regions to noisy ones.
about: >-
  Seven depth losses with dropout, at T = 5, at the recipe's learning rate and at ten times it. That rate
  was tuned for beta_nll. Each run keeps its last weights, so that a collapse shows. Gradients are clipped
  as in the recipe, and reported before that. The default depth loss is to be the one with the least
  validation nll on NYUv2 at the recipe's rate, among those with no warning at either rate.
settings: {train.keep: last, likelihood.beta: null}  # each loss takes its own default
titles:
  mse: Squared error
  gaussian: Gaussian NLL
  floor: Gaussian with a floor
  beta_nll: β-NLL
  faithful: Faithful regression
  laplace: Laplace NLL
  evidential: Evidential regression
  mse 10x: Squared error at 10× the rate
  gaussian 10x: Gaussian NLL at 10× the rate
  floor 10x: Gaussian with a floor at 10× the rate
  beta_nll 10x: β-NLL at 10× the rate
  faithful 10x: Faithful regression at 10× the rate
  laplace 10x: Laplace NLL at 10× the rate
  evidential 10x: Evidential regression at 10× the rate
seeds: [0, 1, 2]
evaluations:
  test: {samples: 5}
  val: {samples: 5, split: val}
controls:
  - {metric: abs_rel, of: mse 10x, near: mse}
  - {metric: abs_rel, of: gaussian 10x, near: gaussian}
  - {metric: abs_rel, of: floor 10x, near: floor}
  - {metric: abs_rel, of: beta_nll 10x, near: beta_nll}
  - {metric: abs_rel, of: faithful 10x, near: faithful}
  - {metric: abs_rel, of: laplace 10x, near: laplace}
  - {metric: abs_rel, of: evidential 10x, near: evidential}
figures: [abs_rel, nll, training/largest_gradient, training/median_gradient]
parts:
  Scenes:
    recipes: [scenes-depth/quick]
    methods:
      mse: {likelihood.name: mse}
      gaussian: {likelihood.name: gaussian}
      floor: {likelihood.name: gaussian, likelihood.floor: 0.25}
      beta_nll: {likelihood.name: beta_nll}
      faithful: {likelihood.name: faithful}
      laplace: {likelihood.name: laplace}
      evidential: {likelihood.name: evidential}
      mse 10x: {likelihood.name: mse, train.learning_rate: 0.1}
      gaussian 10x: {likelihood.name: gaussian, train.learning_rate: 0.1}
      floor 10x: {likelihood.name: gaussian, likelihood.floor: 0.25, train.learning_rate: 0.1}
      beta_nll 10x: {likelihood.name: beta_nll, train.learning_rate: 0.1}
      faithful 10x: {likelihood.name: faithful, train.learning_rate: 0.1}
      laplace 10x: {likelihood.name: laplace, train.learning_rate: 0.1}
      evidential 10x: {likelihood.name: evidential, train.learning_rate: 0.1}
    tests:  # the error of the mean, in metres from the depth without its noise
      - {metric: true_error/noise/from 1 m, per: true_error/noise/under 0.25 m, of: gaussian, above: mse}
    controls:
      - {metric: true_error/noise/under 0.25 m, of: gaussian, below: mse}
      - {metric: true_error/noise/from 1 m, of: gaussian, above: mse}
      - {metric: true_error/noise/under 0.25 m, of: floor, below: mse}
      - {metric: true_error/noise/from 1 m, of: floor, near: mse}
      - {metric: true_error/noise/under 0.25 m, of: beta_nll, below: mse}
      - {metric: true_error/noise/from 1 m, of: beta_nll, near: mse}
      - {metric: true_error/noise/under 0.25 m, of: faithful, near: mse}
      - {metric: true_error/noise/from 1 m, of: faithful, near: mse}
      - {metric: true_error/noise/under 0.25 m, of: laplace, below: mse}
      - {metric: true_error/noise/from 1 m, of: laplace, near: mse}
      - {metric: true_error/noise/under 0.25 m, of: evidential, below: mse}
      - {metric: true_error/noise/from 1 m, of: evidential, near: mse}
    figures: [true_error/noise/under 0.25 m, true_error/noise/from 1 m]
    published: Kendall and Gal (2017) do not test this. Seitzer et al. (2022) describe the effect.
  NYUv2:
    recipes: [nyuv2/quick]
    methods:
      mse: {likelihood.name: mse}
      gaussian: {likelihood.name: gaussian}
      floor: {likelihood.name: gaussian, likelihood.floor: 0.05}
      beta_nll: {likelihood.name: beta_nll}
      faithful: {likelihood.name: faithful}
      laplace: {likelihood.name: laplace}
      evidential: {likelihood.name: evidential}
      mse 10x: {likelihood.name: mse, train.learning_rate: 0.03}
      gaussian 10x: {likelihood.name: gaussian, train.learning_rate: 0.03}
      floor 10x: {likelihood.name: gaussian, likelihood.floor: 0.05, train.learning_rate: 0.03}
      beta_nll 10x: {likelihood.name: beta_nll, train.learning_rate: 0.03}
      faithful 10x: {likelihood.name: faithful, train.learning_rate: 0.03}
      laplace 10x: {likelihood.name: laplace, train.learning_rate: 0.03}
      evidential 10x: {likelihood.name: evidential, train.learning_rate: 0.03}
    tests:  # the true noise is unknown, so boundaries stand in for noisy regions
      - {metric: error/boundary/0 px, per: error/boundary/from 16 px, of: gaussian, above: mse}
    controls:
      - {metric: error/boundary/from 16 px, of: gaussian, below: mse}
      - {metric: error/boundary/0 px, of: gaussian, above: mse}
      - {metric: error/boundary/from 16 px, of: floor, below: mse}
      - {metric: error/boundary/0 px, of: floor, near: mse}
      - {metric: error/boundary/from 16 px, of: beta_nll, below: mse}
      - {metric: error/boundary/0 px, of: beta_nll, near: mse}
      - {metric: error/boundary/from 16 px, of: faithful, near: mse}
      - {metric: error/boundary/0 px, of: faithful, near: mse}
      - {metric: error/boundary/from 16 px, of: laplace, below: mse}
      - {metric: error/boundary/0 px, of: laplace, near: mse}
      - {metric: error/boundary/from 16 px, of: evidential, below: mse}
      - {metric: error/boundary/0 px, of: evidential, near: mse}
    figures: [error/boundary/from 16 px, error/boundary/0 px]
    published: Kendall and Gal (2017) do not test this. Seitzer et al. (2022) describe the effect.
