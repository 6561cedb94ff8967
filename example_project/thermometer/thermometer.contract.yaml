model: {factory: model:Thermometer, checkpoint: thermometer.pt, output: values}
data: {path: rooms.csv, label: temperature}
baseline: {checkpoint: last-release.pt}

checks:
  ignores-serial:
    why: A serial number does not warm a room.
    nuisance: {permute: serial}
    max_regression: {mean_change: 0.01}
    max: {max_change: 0.1}

  follows-reading:
    signal: {add: {column: reading, by: {min: -5.0, max: 5.0}}}
    expect: {slope: 1}
    tolerance: 0.1
    search: {examples: 200}
    max: {counterexamples: 0}

  accurate:
    max: {mae: 0.1}

controls:
  ridge: {checkpoint: ridge.pt, fails: [ignores-serial, follows-reading]}
  constant: {fails: [follows-reading, accurate]}
