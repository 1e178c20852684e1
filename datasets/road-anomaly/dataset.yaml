format: 1
task: anomaly
track: anomaly-track
splits: {test: 60}
label_ids: {normal: [0], anomaly: [2]}
