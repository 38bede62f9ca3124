# Two-operator problems.
name: two
stages:
  - name: two
    mix: {two: 1}
    epochs: ${tasks.two.epochs}
    batch_size: ${tasks.two.batch_size}
