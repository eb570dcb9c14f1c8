# The shipped enhancer's schedule: see docs/weights.md.
#   degman train enhancer --clear IMAGES --recipe training/enhancer-yolo11n.yaml
paired:
  steps: 8000
  check_scenes: 100
