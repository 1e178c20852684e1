format: 1
task: depth
size: [64, 96]
splits: {train: 400, val: 32, calibration: 200, test: 100, ood: 50}
calibration_split: calibration
protocols:
  full: {}
obtain: It is generated, and needs no files.
