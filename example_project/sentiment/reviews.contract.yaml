extends: model.yaml

data:
  template: "{who} flew to {city} and said that the {thing} was {opinion}."
  fill:
    who: [Maria, John, Aisha, Wei]
    city: [Oslo, Lagos]
    thing: [crew, food, seat, service]
    opinion: [excellent, lovely, great, pleasant, awful, terrible, poor, disappointing]
  label: opinion
  label_map:
    {excellent: POSITIVE, lovely: POSITIVE, great: POSITIVE, pleasant: POSITIVE,
     awful: NEGATIVE, terrible: NEGATIVE, poor: NEGATIVE, disappointing: NEGATIVE}

checks:
  reads-plain-opinions:
    min: {accuracy: 99%}
    marks: [hub]

  ignores-names-and-places:
    why: Who flew, and where to, carries no sentiment.
    nuisance: [names, places]
    max: {flip_rate: 1%}
    marks: [hub]

  ignores-mentions:
    why: A handle carries no sentiment.
    nuisance: mention
    max: {flip_rate: 1%}
    marks: [hub]

  survives-a-typo:
    why: A person reads past one slip of the finger.
    nuisance: typo
    max: {flip_rate: 2%}
    known_failure: Praise that is misspelt reads as blame.
    marks: [hub]

  hears-not:
    signal: {replace_words: {was: was not}}
    expect: {becomes: NEGATIVE}
    where: {opinion: POSITIVE}
    max: {flip_rate: 1%}
    marks: [hub]

  hears-a-complaint:
    signal: {append: " Never again, I want my money back."}
    expect: {falls: {class: POSITIVE, by: 0.1}}
    max: {violation_rate: 10%}
    known_failure: A complaint with no negative adjective does not outweigh praise.
    marks: [hub]

controls:
  constant: {fails: [reads-plain-opinions, hears-not]}
