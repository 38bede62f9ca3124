# Three operators. The fixed words are never masked, which keeps each game to 11 players at most.
templates:
  - {name: three_1, formula: a + b + c + d, text: "What is {a} plus {b} plus {c} plus {d}? [[The answer|fixed]] is"}
  - {name: three_2, formula: a + b - c + d, text: "What is {a} plus {b} minus {c} plus {d}? [[The answer|fixed]] is"}
  - {name: three_3, formula: a - b - c + d, text: "What is {a} minus {b} minus {c} plus {d}? [[The answer|fixed]] is"}
  - {name: three_4, formula: a * b + c - d, text: "What is {a} times {b} plus {c} minus {d}? [[The answer|fixed]] is"}
  - {name: three_5, formula: a * b + c * d, text: "What is {a} times {b} plus {c} times {d}? [[The answer|fixed]] is"}
  - {name: three_6, formula: a * b - c * d, text: "What is {a} times {b} minus {c} times {d}? [[The answer|fixed]] is"}
  - {name: three_7, formula: a / b + c + d, text: "What is {a} [[divided by]] {b} plus {c} plus {d}? [[The answer|fixed]] is"}
  - {name: three_8, formula: a * b / c + d, text: "What is {a} times {b} [[divided by]] {c} plus {d}? [[The answer|fixed]] is"}
