model: {factory: model:Sorter, checkpoint: augmented.pt, output: logits, classes: [statement, payslip]}
data: {load: pages:in_service, input: page, type: image, label: kind}

checks:
  ignores-watermark:
    why: Which scanner took a page says nothing of what it is.
    nuisance: {patch: {size: 8, x: -8, y: 0, opacity: 40%}}
    where: {watermark: false}
    max: {flip_rate: 1%}

  ignores-tilt:
    why: A feeder skews a page by a degree or two. A page on its side is another matter, and outside this claim.
    nuisance: {rotate: {degrees: {min: -2.0, max: 2.0}, fill: white}}
    max: {flip_rate: 1%}

  accurate:
    min: {accuracy: 95%}

  accurate-for-each-provider:
    why: Tinypay is 8% of the pages, and only the code in its corner tells its two kinds apart.
    slices: [provider]
    min: {accuracy: 90%}

controls:
  plain: {checkpoint: plain.pt, fails: [ignores-watermark, accurate]}
  cropped:
    why: It cannot see the watermark, nor Tinypay's code.
    checkpoint: cropped.pt
    args: {crop: true}
    fails: [accurate-for-each-provider]
  constant: {fails: [accurate]}
