# After forgetting, a short return to part of the first stage's samples.
name: recovery
stages:
  - name: one
    mix: {one: 1}
    epochs: ${tasks.one.epochs}
    batch_size: ${tasks.one.batch_size}
  - name: two
    mix: {two: 1}
    epochs: ${tasks.two.epochs}
    batch_size: ${tasks.two.batch_size}
  - name: recovery
    mix: {one: "${revisit.recovery_share}"}
    epochs: ${revisit.recovery_epochs}
    batch_size: ${tasks.one.batch_size}
