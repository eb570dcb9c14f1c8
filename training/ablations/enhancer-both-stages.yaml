# Both of the paper's stages, kept whatever the label-free check would say.
adaptation: unpaired
unpaired:
  keep_last: true
  checkpoints: 1
