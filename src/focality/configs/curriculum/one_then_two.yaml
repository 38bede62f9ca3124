# Shows the first task being forgotten. In a mix, each number is a share of that task's samples.
name: one_then_two
stages:
  - name: one
    mix: {one: 1}
    epochs: ${tasks.one.epochs}
    batch_size: ${tasks.one.batch_size}
  - name: two
    mix: {two: 1}
    epochs: ${tasks.two.epochs}
    batch_size: ${tasks.two.batch_size}
