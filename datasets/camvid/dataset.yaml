format: 1
task: segmentation
classes:
  [Sky, Building, Pole, Road, Pavement, Tree, SignSymbol, Fence, Car, Pedestrian, Bicyclist]
things: [SignSymbol, Car, Pedestrian, Bicyclist]
# The colour that Brostow et al. gave to the chief member of each class.
palette:
  - [128, 128, 128]
  - [128, 0, 0]
  - [192, 192, 128]
  - [128, 64, 128]
  - [0, 0, 192]
  - [128, 128, 0]
  - [192, 128, 128]
  - [64, 64, 128]
  - [64, 0, 128]
  - [64, 64, 0]
  - [0, 128, 192]
ignore: [11]
size: [360, 480]
splits: {train: 367, val: 101, test: 233}
protocols:
  full: {}
# The 32 colours of Brostow et al., grouped as SegNet's labels have them on 50 validation frames.
# Those marked * do not occur in these frames, and follow the grouping in common use.
label_colours:
  Sky:
    Sky: [128, 128, 128]
  Building:
    Building: [128, 0, 0]
    Wall: [64, 192, 0]
    Bridge: [0, 128, 64]  # *
    Tunnel: [64, 0, 64]  # *
  Pole:
    Column_Pole: [192, 192, 128]
    TrafficCone: [0, 0, 64]  # *
  Road:
    Road: [128, 64, 128]
    LaneMkgsDriv: [128, 0, 192]
    LaneMkgsNonDriv: [192, 0, 64]  # *
  Pavement:
    Sidewalk: [0, 0, 192]
    ParkingBlock: [64, 192, 128]  # *
    RoadShoulder: [128, 128, 192]  # *
  Tree:
    Tree: [128, 128, 0]
    VegetationMisc: [192, 192, 0]
  SignSymbol:
    SignSymbol: [192, 128, 128]
    Misc_Text: [128, 128, 64]
    TrafficLight: [0, 64, 64]
  Fence:
    Fence: [64, 64, 128]
  Car:
    Car: [64, 0, 128]
    Truck_Bus: [192, 128, 192]
    SUVPickupTruck: [64, 128, 192]  # *
    Train: [192, 64, 128]  # *
  Pedestrian:
    Pedestrian: [64, 64, 0]
    Animal: [64, 128, 64]  # *
  Bicyclist:
    Bicyclist: [0, 128, 192]
    MotorcycleScooter: [192, 0, 192]  # *
  void:
    Void: [0, 0, 0]
    Archway: [192, 0, 128]
    CartLuggagePram: [64, 0, 192]
    Child: [192, 128, 64]
    OtherMoving: [128, 64, 64]
