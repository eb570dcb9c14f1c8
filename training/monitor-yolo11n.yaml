# The schedule of the main run behind the shipped shared head: see docs/weights.md.
#   degman train monitor IMAGES --recipe training/monitor-yolo11n.yaml
seed: 1
false_alarm_rate: 0.03
cached_views: 45312
cached_steps: 6300
cached_batch: 64
learning_rate: 0.0018
soiling_weight: 12
rotation_weight: 1.5
retention_frames: 4000
teacher: test/released/monitor-yolo11n.safetensors
also_succeeds: [926b9107a3e2c86aede9]
