# The paper's two unpaired stages, with its reference code's losses, batch and crop size.
# The steps are that code's 101 epochs of 100 images for each stage.
#   degman train enhancer --clear CLEAR --degraded FOGGY --recipe training/enhancer-paper.yaml
adaptation: unpaired
unpaired:
  size: 224
  restoration_steps: 2020
  modulation_steps: 2020
  checkpoints: 4
