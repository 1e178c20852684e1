format: 1
task: segmentation
classes: [Sky, Building, Road, Pavement, Tree, Pole, Car, Pedestrian, Cyclist]
things: [Car, Pedestrian, Cyclist]
palette:
  - [135, 190, 235]
  - [150, 110, 90]
  - [90, 90, 100]
  - [200, 190, 170]
  - [70, 150, 70]
  - [240, 220, 60]
  - [40, 70, 190]
  - [220, 40, 60]
  - [250, 140, 30]
size: [64, 96]
splits: {train: 400, val: 32, calibration: 200, test: 100, ood: 50}
calibration_split: calibration
protocols:
  full: {}
obtain: It is generated, and needs no files.
