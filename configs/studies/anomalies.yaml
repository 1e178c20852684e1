about: The default novelty map on real road anomalies, which only report. Both models know CamVid alone.
recipes: [camvid/quick, camvid/base]
methods:
  novelty: {eval.scores: [knn, mahalanobis, max_logit]}
evaluations:
  - {samples: 5, dataset: road-anomaly}
  - {samples: 5, dataset: smiyc-anomaly}
  - {samples: 5, dataset: smiyc-obstacle}
