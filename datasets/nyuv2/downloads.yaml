official:
  layout: mat
  sources:
    # This MD5 is the one that several independent projects pin. We have not had the file to hash.
    - name: nyu_depth_v2_labeled.mat
      url: https://horatio.cs.nyu.edu/mit/silberman/nyu_depth_v2/nyu_depth_v2_labeled.mat
      checksum: md5:520609c519fba3ba5ac58c8fefcc3530
    - name: splits.mat
      url: https://horatio.cs.nyu.edu/mit/silberman/indoor_seg_sup/splits.mat
      checksum: sha256:6e081404491a8bfba2f066beaa9713ef6046f9007aa5f799f2a350506a580cee
lossy:
  serves: [nyuv2]
  layout: numbered
  rebuild: nyuv2_lossy
  sources:
    - name: depthEstimationNN1.tar.gz
      url: https://github.com/pippy360/depthEstimationNN1/archive/45c5fefb4e308dde9bb41c7e2738ab4181e64a2c.tar.gz
      unpack: {data/nyu_datasets/*.jpg: photos}
      contents: 4c4369e74178aebaa081eef6f7801174e69ecc41c3ab02e99018fcf33a3000e3
    - name: refinenet_pytorch.tar.gz
      url: https://github.com/markshih91/refinenet_pytorch/archive/109cc25300c5c545c7b732b2f4daa97b0755468b.tar.gz
      unpack: {data/nyu_depths/*.png: depths}
      contents: 5e2087ab5146b4ec6e0bc9338f31db98933eb00df5323e245089f88c3b46635c
