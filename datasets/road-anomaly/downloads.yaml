official:
  layout: official
  sources:
    # The MD5 is the one that pytorch-ood pins. We have not had the file to hash.
    - name: RoadAnomaly_jpg.zip
      url: https://datasets-cvlab.epfl.ch/2019-road-anomaly/RoadAnomaly_jpg.zip
      checksum: md5:87a0908e5c72827824693913cf2e4fb0
      unpack:
        frames/*.jpg: frames
        frames/*.labels/labels_semantic.png: frames/*
