format: 1
task: segmentation
# The classes in the order of their train ids, with the label ids and colours of Cordts et al.
label_ids:
  road: [7]
  sidewalk: [8]
  building: [11]
  wall: [12]
  fence: [13]
  pole: [17]
  traffic light: [19]
  traffic sign: [20]
  vegetation: [21]
  terrain: [22]
  sky: [23]
  person: [24]
  rider: [25]
  car: [26]
  truck: [27]
  bus: [28]
  train: [31]
  motorcycle: [32]
  bicycle: [33]
things:
  [traffic light, traffic sign, person, rider, car, truck, bus, train, motorcycle, bicycle]
palette:
  - [128, 64, 128]
  - [244, 35, 232]
  - [70, 70, 70]
  - [102, 102, 156]
  - [190, 153, 153]
  - [153, 153, 153]
  - [250, 170, 30]
  - [220, 220, 0]
  - [107, 142, 35]
  - [152, 251, 152]
  - [70, 130, 180]
  - [220, 20, 60]
  - [255, 0, 0]
  - [0, 0, 142]
  - [0, 0, 70]
  - [0, 60, 100]
  - [0, 80, 100]
  - [0, 0, 230]
  - [119, 11, 32]
ignore: [255]
size: [1024, 2048]
# The official 2,975 training frames are train and holdout together. holdout.txt lists its cities.
splits: {train: 2677, holdout: 298, val: 500}
validation_split: holdout
reported_split: val
refused_splits:
  test: >-
    The test labels of Cityscapes are placeholders, so a score on them would mean nothing. Use
    --split val, or write files for the official server with predict --label-ids.
protocols:
  full: {}
obtain: >-
  It needs a login at https://www.cityscapes-dataset.com/downloads/. From there, unpack
  leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip into one folder.
