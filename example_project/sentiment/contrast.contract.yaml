extends: model.yaml

data:
  input: text
  type: text
  label: label
  rows:
    - {form: but, label: POSITIVE, text: "I expected to hate it, but it was wonderful."}
    - {form: but, label: NEGATIVE, text: "I expected to love it, but it was dreadful."}
    - {form: but, label: POSITIVE, text: "The queue was long, but the crew made the trip a joy."}
    - {form: but, label: NEGATIVE, text: "The seat was nice, but the delay ruined the trip."}
    - {form: question, label: NEGATIVE, text: "Did I enjoy the flight? No."}
    - {form: question, label: POSITIVE, text: "Did I enjoy the flight? Yes."}
    - {form: question, label: POSITIVE, text: "Do I regret booking it? No."}
    - {form: question, label: NEGATIVE, text: "Do I regret booking it? Yes."}

checks:
  follows-the-last-clause:
    where: {form: but}
    min: {accuracy: 1}
    marks: [hub]

  follows-the-answer:
    where: {form: question}
    min: {accuracy: 1}
    known_failure: It reads the question and ignores the answer.
    marks: [hub]
