task: segmentation
classes: [a, b, c]
ignore: [255]
images: patients/images
targets: patients/segmentation
splits:
  train: {}
  test: {fraction: 0.3}
