official:
  layout: official
  sources:
    # The MD5 is the one that pytorch-ood pins. We have not had the file to hash.
    - name: dataset_ObstacleTrack.zip
      url: https://zenodo.org/record/5281633/files/dataset_ObstacleTrack.zip
      checksum: md5:895fb36d18765482cc291f69e63d6da6
      unpack:
        images/validation*: images
        labels_masks/*_labels_semantic.png: labels_masks
