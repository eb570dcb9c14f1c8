# Stage 2 alone.
unpaired:
  keep_last: true
  checkpoints: 1
  restoration_steps: 0
