# Stage 1 alone.
adaptation: unpaired
unpaired:
  keep_last: true
  checkpoints: 1
  modulation_steps: 0
