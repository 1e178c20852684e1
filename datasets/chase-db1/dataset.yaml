format: 1
task: segmentation
classes: [background, vessel]
size: [960, 999]
splits: {train: 20, test: 8}
groups: 'Image_(\d+)'  # a child's two eyes
protocols:
  full: {}
obtain: Unpack CHASEDB1.zip, from https://researchdata.kingston.ac.uk/96/, into one folder.
