# The shipped auxiliary monitor: the shared head's training, and then its own layers are tuned.
#   degman train monitor IMAGES --recipe training/monitor-auxiliary.yaml
form: auxiliary
cached_views: 72000
cached_steps: 2500
live_steps: 120
live_learning_rate: 0.00005
retention_frames: 3200
