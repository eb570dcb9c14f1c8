# The shipped auxiliary monitor: the shared head, with its own copy of the layers that it reads.
#   degman train monitor IMAGES --recipe training/monitor-auxiliary.yaml
form: auxiliary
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
also_succeeds: [ad363a4a7eb58fbc585a, 8dfd44ef45f6a397b812]
