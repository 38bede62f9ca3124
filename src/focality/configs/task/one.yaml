# One operator: six wordings for each of + - * / (the paper's Table 2).
# mul_6 and div_6 follow the pattern of add_6.
templates:
  - {name: add_1, wording: 1, formula: a + b, text: "How much is {a} plus {b}? Answer is"}
  - {name: add_2, wording: 2, formula: a + b, text: "What is {a} plus {b}? Answer is"}
  - {name: add_3, wording: 3, formula: a + b, text: "How much is the sum of {a} and {b}? Answer is"}
  - {name: add_4, wording: 4, formula: a + b, text: "What is the sum of {a} and {b}? Answer is"}
  - {name: add_5, wording: 5, formula: a + b, text: "The sum of {a} and {b} is"}
  - {name: add_6, wording: 6, formula: a + b, text: "Given two numbers {a} and {b}, the sum of them is"}
  - {name: sub_1, wording: 1, formula: a - b, text: "How much is {a} minus {b}? Answer is"}
  - {name: sub_2, wording: 2, formula: a - b, text: "What is {a} minus {b}? Answer is"}
  - {name: sub_3, wording: 3, formula: a - b, text: "How much is the difference between {a} and {b}? Answer is"}
  - {name: sub_4, wording: 4, formula: a - b, text: "What is the difference between {a} and {b}? Answer is"}
  - {name: sub_5, wording: 5, formula: a - b, text: "The difference between {a} and {b} is"}
  - {name: sub_6, wording: 6, formula: a - b, text: "Given two numbers {a} and {b}, the difference between them is"}
  - {name: mul_1, wording: 1, formula: a * b, text: "How much is {a} times {b}? Answer is"}
  - {name: mul_2, wording: 2, formula: a * b, text: "What is {a} times {b}? Answer is"}
  - {name: mul_3, wording: 3, formula: a * b, text: "What is the result of {a} times {b}? Answer is"}
  - {name: mul_4, wording: 4, formula: a * b, text: "How much is the product of {a} and {b}? Answer is"}
  - {name: mul_5, wording: 5, formula: a * b, text: "The product of {a} and {b} is"}
  - {name: mul_6, wording: 6, formula: a * b, text: "Given two numbers {a} and {b}, the product of them is"}
  - {name: div_1, wording: 1, formula: a / b, text: "How much is {a} over {b}? Answer is"}
  - {name: div_2, wording: 2, formula: a / b, text: "What is {a} over {b}? Answer is"}
  - {name: div_3, wording: 3, formula: a / b, text: "What is the result of {a} over {b}? Answer is"}
  - {name: div_4, wording: 4, formula: a / b, text: "How much is the ratio between {a} and {b}? Answer is"}
  - {name: div_5, wording: 5, formula: a / b, text: "The ratio of {a} and {b} is"}
  - {name: div_6, wording: 6, formula: a / b, text: "Given two numbers {a} and {b}, the ratio of them is"}
