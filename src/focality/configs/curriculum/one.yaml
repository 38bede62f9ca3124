# One-operator problems.
name: one
stages:
  - name: one
    mix: {one: 1}
    epochs: ${tasks.one.epochs}
    batch_size: ${tasks.one.batch_size}
