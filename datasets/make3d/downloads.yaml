# No checksum of these files is published, so their counts and shapes are verified instead.
official:
  layout: official
  sources:
    - name: Train400Img.tar.gz
      url: https://cs.stanford.edu/group/reconstruction3d/Train400Img.tar.gz
      unpack: {img-*.jpg: Train400Img}
    - name: Train400Depth.tgz
      url: https://cs.stanford.edu/group/reconstruction3d/Train400Depth.tgz
      unpack: {depth_sph_corr-*.mat: Train400Depth}
    - name: Test134.tar.gz
      url: https://www.cs.cornell.edu/~asaxena/learningdepth/Test134.tar.gz
      unpack: {img-*.jpg: Test134}
    - name: Test134Depth.tar.gz
      url: https://www.cs.cornell.edu/~asaxena/learningdepth/Test134Depth.tar.gz
      unpack: {depth_sph_corr-*.mat: Gridlaserdata}
