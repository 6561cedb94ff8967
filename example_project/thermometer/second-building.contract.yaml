model: {factory: model:Thermometer, checkpoint: second-building.pt, output: values}
data: {path: second-building.csv, label: temperature}

checks:
  corrects-for-serial:
    why: Here each hundred serial numbers read 0.3 degrees higher, so ignoring the serial would be wrong.
    signal: {add: {column: serial, by: 100}}
    expect: {slope: -0.003}
    max: {max_change: 0.03}

  accurate:
    max: {mae: 0.1}

controls:
  blind:
    why: It obeys the first building's invariance.
    checkpoint: second-building-blind.pt
    fails: [corrects-for-serial, accurate]
  constant: {fails: [corrects-for-serial, accurate]}
