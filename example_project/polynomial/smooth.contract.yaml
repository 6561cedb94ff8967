model: {factory: model:polynomial, checkpoint: smooth-jitter.pt, preprocess: model:features, output: values}
data: {path: smooth.csv, label: y}
lineage: smooth-jitter.lineage.yaml

checks:
  ignores-wobble:
    why: x is only measured to about 0.02.
    nuisance: {noise: {std: 0.02, clip: {min: -1, max: 1}}}
    draws: 5
    max: {mean_change: 0.05}

  ignores-one-point:
    why: No single training point should decide the curve.
    nuisance: {retrain: {function: train:refit, size: 18, replace: 1}}
    draws: 10
    max: {mean_change: 0.04}

  keeps-slope:
    why: The true curve climbs by 0.7 here.
    signal: {add: 0.3}
    expect: rises
    where: {x: {min: -0.4, max: 0.1}}
    min: {mean_effect: 0.4}

  accurate:
    slices: [{x: {max: -0.8}}, {x: {min: -0.8, max: 0.8}}, {x: {min: 0.8}}]
    max: {rmse: 0.3}

controls:
  plain: {checkpoint: smooth-plain.pt, fails: [ignores-wobble, accurate]}
  least-squares: {checkpoint: smooth-lstsq.pt, fails: [ignores-wobble, ignores-one-point, accurate]}
  constant: {fails: [keeps-slope, accurate]}
