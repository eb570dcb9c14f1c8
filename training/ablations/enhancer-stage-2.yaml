# Stage 2 alone.
adaptation: unpaired
unpaired:
  keep_last: true
  checkpoints: 1
  restoration_steps: 0
