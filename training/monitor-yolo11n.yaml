# The last of the two runs behind the shipped shared head: see docs/weights.md.
#   degman train monitor IMAGES --recipe training/monitor-yolo11n.yaml
seed: 1
false_alarm_rate: 0.03
cached_views: 15360
cached_steps: 1500
learning_rate: 0.0012
soiling_weight: 12
rotation_weight: 1.5
retention_frames: 2400
teacher: test/released/monitor-yolo11n.safetensors
