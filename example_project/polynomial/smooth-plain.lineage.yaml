curve: smooth
seed: 0
tuning_trials: 1
optimizer:
  name: gradient descent
  lr: 0.1
  steps: 8000
regularizers: {}
loss:
  train: 0.0022
  validation: 0.0669
