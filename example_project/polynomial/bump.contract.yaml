model: {factory: model:polynomial, checkpoint: bump-jitter.pt, preprocess: model:features, output: values}
data: {path: bump.csv, label: y}
lineage: bump-jitter.lineage.yaml

checks:
  ignores-wobble:
    nuisance: {noise: {std: 0.02, clip: {min: -1, max: 1}}}
    draws: 5
    max: {mean_change: 0.06}

  keeps-bump:
    why: The peak at 0.25 is real, and stands 0.6 above the curve to its right.
    signal: {set: {x: 0.25}}
    expect: rises
    where: {x: {min: 0.5, max: 0.6}}
    min: {mean_effect: 0.25}

  accurate:
    max: {rmse: 0.3}

controls:
  heavy-jitter:
    why: It is the steadiest of all, since it has smoothed the peak away.
    checkpoint: bump-heavy.pt
    fails: [keeps-bump]
