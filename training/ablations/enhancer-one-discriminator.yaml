# Stage 1 alone, with one discriminator instead of three.
adaptation: unpaired
unpaired:
  keep_last: true
  checkpoints: 1
  modulation_steps: 0
  discriminator_weights: [1]
