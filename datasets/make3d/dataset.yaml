format: 1
task: depth
size: [460, 345]
splits: {train: 400, test: 134}
usual_depth: [2, 60]
protocols:
  laina: {depth_range: [0, 70], clamp: false, average: pixel}
