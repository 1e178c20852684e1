about: The combined models on the generated scenes, recalibrated and with conformal sets at 90%.
recipes: [scenes/quick, scenes-depth/quick]
methods:
  both: {}
seeds: [0, 1, 2]
evaluations:
  - {recalibrated: true, conformal: 0.9}
