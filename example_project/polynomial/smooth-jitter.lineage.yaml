curve: smooth
seed: 0
tuning_trials: 1
optimizer:
  name: gradient descent
  lr: 0.1
  steps: 8000
regularizers:
  input_noise:
    strength: 0.05
loss:
  train: 0.0074
  validation: 0.0646
