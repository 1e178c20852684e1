task: depth
units_per_metre: 1000
splits:
  train: {images: data/train/images, targets: data/train/depth}
  val: {images: data/val/images, targets: data/val/depth}
  test: {images: data/test/images, targets: data/test/depth}
