official:
  layout: official
  sources:
    # The MD5 is the one that pytorch-ood pins. We have not had the file to hash.
    - name: dataset_AnomalyTrack.zip
      url: https://zenodo.org/record/5270237/files/dataset_AnomalyTrack.zip
      checksum: md5:231bf79ed58924bcd33d9cbe22e61076
      unpack:
        images/validation*: images
        labels_masks/*_labels_semantic.png: labels_masks
