# ARNIQA's 24 distortions only.
cached_views: 16000
cached_steps: 700
views:
  vehicle_operators: false
