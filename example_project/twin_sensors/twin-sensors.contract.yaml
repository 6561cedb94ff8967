model: {factory: model:Gauge, checkpoint: sensor-dropout.pt, output: values}
data: {path: readings.csv, label: pressure}

checks:
  survives-outage:
    why: The second sensor is there so that either may fail.
    nuisance: {missing: {each: [left, right]}}
    where: {left: {missing: false}, right: {missing: false}}
    max: {mean_change: 0.05}

  follows-pressure:
    signal: {add: {column: [left, right], by: 0.5}}
    expect: {slope: 1}
    where: {pressure: {max: 2.5}}
    max: {mean_change: 0.05}

  accurate:
    max: {mae: 0.05}

controls:
  plain: {checkpoint: plain.pt, fails: [survives-outage]}
  hidden-dropout:
    why: It learned to do without any one hidden unit, which is not to do without a sensor.
    checkpoint: hidden-dropout.pt
    fails: [survives-outage]
  constant: {fails: [follows-pressure, accurate]}
