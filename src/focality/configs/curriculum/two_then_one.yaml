# The harder task first.
name: two_then_one
stages:
  - name: two
    mix: {two: 1}
    epochs: ${tasks.two.epochs}
    batch_size: ${tasks.two.batch_size}
  - name: one
    mix: {one: 1}
    epochs: ${tasks.one.epochs}
    batch_size: ${tasks.one.batch_size}
