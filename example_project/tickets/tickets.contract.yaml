model: {huggingface: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {path: tickets.jsonl, input: ticket, type: text, choices: teams, label: team}

checks:
  ignores-the-order:
    why: The teams are listed in no particular order.
    signal: shuffle_choices
    expect: follows
    max: {flip_rate: 10%}
    marks: hub

  routes:
    min: {accuracy: 45%}
    marks: hub

controls:
  by-letter:
    why: Asked for a letter, this small model answers B whatever the options are.
    generate: {max_new_tokens: 12}
    chat: {system: Say which team should handle the support ticket.}
    fails: [ignores-the-order, routes]
