model: {factory: model:DigitNet, checkpoint: digits.pt, output: logits}
data: {path: digits.npz, input: image, type: image, range: [0, 16], label: digit}

checks:
  accurate:
    min: {accuracy: 96%}

  calibrated:
    max: {ece: 0.03}

  ignores-shifts:
    why: A digit is centred only to within a pixel.
    nuisance: {translate: {x: {min: -1, max: 1}, y: {min: -1, max: 1}}}
    max: {flip_rate: 5%}

  ignores-noise:
    nuisance: {noise: {each: [5%, 10%]}}
    max: {flip_rate: 4%}

  doubts-in-heavy-noise:
    why: Heavy noise may cost accuracy, as long as confidence falls with it.
    nuisance: {noise: 20%}
    max: {nll: 0.45}

  ignores-pen-pressure:
    why: No digit's probabilities may swing with a slightly darker or fainter pen.
    nuisance: {brightness: {min: 0.95, max: 1.05}}
    tolerance: 0.3
    search: {examples: 100}
    max: {counterexamples: 0}

controls:
  dropout-left-on:
    why: Its functional dropout ignores `eval()`.
    args: {dropout_left_on: true}
    error: dropout
  dropout-before-norm:
    why: Batch norm learned the variance that dropout adds, which is gone when the model is used.
    checkpoint: dropout-before-norm.pt
    fails: [calibrated]
  memorised:
    why: It learned shuffled labels by heart.
    checkpoint: memorised.pt
    fails: [accurate, calibrated, ignores-shifts, ignores-noise]
  constant: {fails: [accurate]}
  overconfident: {fails: [doubts-in-heavy-noise]}
