# The shipped shared head.
#   degman train monitor IMAGES --recipe training/monitor-yolo11n.yaml
cached_views: 72000
cached_steps: 8000
retention_frames: 6400
teacher: test/released/monitor-yolo11n.safetensors
