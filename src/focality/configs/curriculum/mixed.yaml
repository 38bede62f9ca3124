# Both tasks, shuffled together.
name: mixed
stages:
  - name: mixed
    mix: {one: 1, two: 1}
    epochs: ${tasks.two.epochs}
    batch_size: ${tasks.two.batch_size}
