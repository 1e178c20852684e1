# The MD5s are those that pytorch-ood pins. We have not had the files to hash.
official:
  layout: official
  rebuild: fishyscapes
  sources:
    - name: fishyscapes_lostandfound.zip
      url: http://robotics.ethz.ch/~asl-datasets/Fishyscapes/fishyscapes_lostandfound.zip
      checksum: md5:0d3bf7c0ec38bd50b84f3d8aaa4b2e26
      unpack: {"*_labels.png": fishyscapes_lostandfound}
    - name: leftImg8bit.zip
      url: http://wwwlehre.dhbw-stuttgart.de/~sgehrig/lostAndFoundDataset/leftImg8bit.zip
      checksum: md5:08eaa79ce05126f6bd22a3ca563746d0
      unpack: {"*_leftImg8bit.png": leftImg8bit}
