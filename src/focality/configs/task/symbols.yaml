# The format that most work on arithmetic uses. No space comes before the answer: 23+45=68.
templates:
  - {name: add, formula: a + b, text: "{a}+{b}="}
  - {name: sub, formula: a - b, text: "{a}-{b}="}
  - {name: mul, formula: a * b, text: "{a}*{b}="}
  - {name: div, formula: a / b, text: "{a}/{b}="}
