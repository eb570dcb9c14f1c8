# The shipped shared head.
#   degman train monitor IMAGES --recipe training/monitor-yolo11n.yaml
cached_views: 72000
cached_steps: 2500
retention_frames: 4800
