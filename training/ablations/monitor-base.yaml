# A shared head on a small budget. Each other monitor-*.yaml here changes one thing.
cached_views: 16000
cached_steps: 700
