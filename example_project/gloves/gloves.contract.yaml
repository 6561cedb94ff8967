model:
  factory: model:GloveNet
  checkpoint: gloves.pt
  select: material
  output: logits
  classes: [rubber, knit, leather]

data: {load: drawing:gloves, args: {count: 600, seed: 1}, input: image, type: image, label: material}

checks:
  material-ignores-mirror:
    why: A mirrored glove is made of the same stuff.
    nuisance: hflip
    max: {flip_rate: 5%}

  hand-follows-mirror:
    why: A mirrored left glove is a right glove.
    select: hand
    classes: [left, right]
    label: hand
    signal: hflip
    expect: {relabel: {left: right, right: left}}
    max: {flip_rate: 2%}

  knows-material:
    min: {accuracy: 82%}
    max: {nll: 0.4}

  knows-hand:
    select: hand
    classes: [left, right]
    label: hand
    min: {accuracy: 98%}

controls:
  mirror-augmented:
    why: Half of its training images were mirrored, and kept their labels.
    checkpoint: mirror-augmented.pt
    fails: [hand-follows-mirror, knows-hand]
  constant: {fails: [hand-follows-mirror, knows-material, knows-hand]}
  overconfident: {fails: [knows-material]}
