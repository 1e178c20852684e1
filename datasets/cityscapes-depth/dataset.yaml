format: 1
task: depth
shares_files_with: cityscapes
size: [1024, 2048]
splits: {train: 2677, holdout: 298, val: 500, test: 1525}
validation_split: holdout
reported_split: val
usual_depth: [3, 60]
protocols:  # the first is the default
  capped: {depth_range: [0.001, 80], average: image}
  full: {average: pixel}
obtain: >-
  It needs a login at https://www.cityscapes-dataset.com/downloads/. From there, unpack
  leftImg8bit_trainvaltest.zip, disparity_trainvaltest.zip and camera_trainvaltest.zip into one
  folder.
