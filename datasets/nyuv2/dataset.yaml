format: 1
task: depth
units_per_metre: 1000
ignore: [65535]  # how some copies mark a hole
size: [480, 640]
# The official 795 training frames are train and val together.
splits: {train: 721, val: 74, test: 654}
usual_depth: [0.7, 7]
protocols:  # the first is the default
  eigen: {rows: [45, 471], columns: [41, 601], depth_range: [0.001, 10], average: image}
  laina: {average: pixel}
