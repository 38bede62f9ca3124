# The second stage keeps part of the first stage's samples.
name: replay
stages:
  - name: one
    mix: {one: 1}
    epochs: ${tasks.one.epochs}
    batch_size: ${tasks.one.batch_size}
  - name: two
    mix: {two: 1, one: "${revisit.replay_share}"}
    epochs: ${tasks.two.epochs}
    batch_size: ${tasks.two.batch_size}
