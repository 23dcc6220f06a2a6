# The defaults for scenes, as a start for your own recipe.
model: spg
epochs: 60
points: 8192
batch_size: 4
lr: 0.005
regularization: 0.03
