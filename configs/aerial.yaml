# The packaged model. scripts/train_aerial.py runs this recipe on the IGN and AHN surveys.
model: spg
classes: [other=1, ground=2, "vegetation=3,4,5", building=6]
model_args:
  local: [32, 32]  # One layer fewer than the default, for speed.
regularization: 0.05
voxel: 0.3
# Geometry alone must be enough: intensity and colour differ by sensor, and returns may be absent.
features: []
optional_features: [returns]
feature_dropout: 0.3
thinning: [0.7, 0.3, 0.08, 0.02]
relief: 0.5
stretch: 0.2
tilt: 0.3
balance: 0.25  # The rare class `other` is the least consistent between surveys.
validation: 0.0
epochs: 24
