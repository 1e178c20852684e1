task: anomaly
normal: [0, 1]
anomaly: [2]
ignore: [255]
splits:
  test: {images: data/test/images, targets: data/test/segmentation}
