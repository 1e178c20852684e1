# For each of CamVid's classes, the Cityscapes classes that form it. The groups follow
# `label_colours` in dataset.yaml, where a wall is a building and a motorcycle is a bicyclist.
Sky: sky
Building: [building, wall]
Pole: pole
Road: road
Pavement: sidewalk
Tree: [vegetation, terrain]
SignSymbol: [traffic light, traffic sign]
Fence: fence
Car: [car, truck, bus, train]
Pedestrian: person
Bicyclist: [rider, motorcycle, bicycle]
