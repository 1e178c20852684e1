task: segmentation
classes: [a, b, c]
ignore: [255]
splits:
  train: {images: data/train/images, targets: data/train/segmentation}
  val: {images: data/val/images, targets: data/val/segmentation}
  test: {images: data/test/images, targets: data/test/segmentation}
