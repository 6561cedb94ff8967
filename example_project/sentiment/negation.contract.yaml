extends: model.yaml

data:
  template: "{denial} {opinion}."
  fill:
    denial:
      - The food was not
      - The crew wasn't
      - The service was never
      - I don't think the flight was
      - I would not say that the seat was
      - Nobody could call this airline
    opinion: [excellent, lovely, great, pleasant, awful, terrible, poor, disappointing]
  label: opinion
  # Denying an opinion turns it round.
  label_map:
    {excellent: NEGATIVE, lovely: NEGATIVE, great: NEGATIVE, pleasant: NEGATIVE,
     awful: POSITIVE, terrible: POSITIVE, poor: POSITIVE, disappointing: POSITIVE}

checks:
  denied-praise-is-negative:
    where: {opinion: NEGATIVE}
    min: {accuracy: 90%}
    known_failure: It misses a denial that stands far from the opinion.
    marks: [hub]

  denied-blame-is-positive:
    where: {opinion: POSITIVE}
    min: {accuracy: 90%}
    known_failure: It misses a denial that stands far from the opinion.
    marks: [hub]
