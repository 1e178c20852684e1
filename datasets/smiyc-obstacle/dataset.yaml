format: 1
task: anomaly
track: obstacle-track
splits: {test: 30}
label_ids: {normal: [0], anomaly: [1]}
ignore: [255]
