format: 1
task: depth
size: [96, 128]
splits: {train: 1000, val: 32, test: 100, ood: 100}
protocols:
  full: {}
