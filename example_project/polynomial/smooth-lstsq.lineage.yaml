curve: smooth
seed: 0
tuning_trials: 1
optimizer:
  name: least squares
regularizers: {}
loss:
  train: 0.0018
  validation: 0.0689
