# Reads the stem's last layer only.
cached_views: 16000
cached_steps: 700
taps: [2]
