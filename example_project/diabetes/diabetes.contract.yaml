model: {factory: model:Progression, checkpoint: diabetes.pt, select: estimate, output: values}
data: {path: patients.csv, label: progression}
slices: [sex]

checks:
  rises-with-bmi:
    why: All else equal, a higher body mass index must not improve the outlook.
    signal: {add: {column: bmi, by: 2}}
    expect: {rises: {by: 1}}
    where: {bmi: {max: 38}}  # few patients in the study are heavier
    max: {wrong_way_rate: 0, violation_rate: 5%}

  ignores-rounding:
    why: Some clinics record whole numbers.
    nuisance: {round: {column: [bmi, bp, s2]}}
    max: {max_change: 5}

  accurate:
    max: {mae: 52}

  intervals-hold:
    why: The intervals claim 80%. On 70 patients, chance alone moves that by ten points.
    select: interval
    output: intervals
    min: {coverage: 70%}
    max: {coverage: 90%}

controls:
  overfitted:
    why: It has no weight decay, and took its intervals from its errors on the training set.
    checkpoint: overfitted.pt
    fails: [rises-with-bmi, ignores-rounding, accurate, intervals-hold]
  constant: {fails: [rises-with-bmi, accurate]}
