# Word problems. Phrases are the players, so a story of 40 words is a game of 12.
operator_words: [more, away, each, equally]
templates:
  - name: story_add
    formula: a + b
    text: >-
      [[A basket holds]] {a} apples. [[The farmer puts in]] {b} more. [[How many apples]]
      [[are in the basket now]]? [[The answer|fixed]] is
  - name: story_sub
    formula: a - b
    text: >-
      [[A shelf holds]] {a} books. [[A reader takes]] {b} away. [[How many books]]
      [[are still on the shelf]]? [[The answer|fixed]] is
  - name: story_mul
    formula: a * b
    text: >-
      [[A garden has]] {a} rows, [[and there are]] {b} plants [[in each row]]. [[How many plants]]
      [[are in the garden]]? [[The answer|fixed]] is
  - name: story_div
    formula: a / b
    text: >-
      [[A teacher has]] {a} pencils [[and shares them equally]] among {b} pupils. [[How many pencils]]
      [[does one pupil get]]? [[The answer|fixed]] is
  - name: story_mul_sub
    formula: a * b - c
    text: >-
      [[Early in the morning,|fixed]] [[a baker fills]] {a} trays [[and puts]] {b} [[rolls on|context]] each.
      [[Before noon,|fixed]] [[the customers carry]] {c} [[of the rolls|fixed]] away.
      [[How many rolls are left in the bakery]]? [[The answer|fixed]] is
  - name: story_add_sub
    formula: a + b - c
    text: >-
      [[A bus leaves the station with]] {a} passengers. [[At the first stop,|fixed]] {b} more [[get on]].
      [[At the second stop,|fixed]] {c} [[get off|operator]]. [[How many passengers]]
      [[are on the bus now]]? [[The answer|fixed]] is
