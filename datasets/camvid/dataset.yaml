format: 1
task: segmentation
classes:
  [Sky, Building, Pole, Road, Pavement, Tree, SignSymbol, Fence, Car, Pedestrian, Bicyclist]
# The colour that Brostow et al. gave to the chief member of each class.
palette:
  - [128, 128, 128]
  - [128, 0, 0]
  - [192, 192, 128]
  - [128, 64, 128]
  - [0, 0, 192]
  - [128, 128, 0]
  - [192, 128, 128]
  - [64, 64, 128]
  - [64, 0, 128]
  - [64, 64, 0]
  - [0, 128, 192]
ignore: [11]
size: [360, 480]
splits: {train: 367, val: 101, test: 233}
protocols:
  full: {}
