# A comparison that a laptop finishes in half an hour: ModelNet10's classes, few points, few epochs.
model: dgcnn-light
classes: [bathtub, bed, chair, desk, dresser, monitor, night_stand, sofa, table, toilet]
points: 128
epochs: 8
validation: 0.2
model_args:
  k: 10
