cached_views: 72000
cached_steps: 2500
retention_frames: 4800
