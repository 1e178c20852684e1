format: 1
task: anomaly
track: anomaly-track
splits: {test: 100}
label_ids: {normal: [0], anomaly: [1]}
ignore: [255]
