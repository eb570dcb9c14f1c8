# No half-crop hard negatives.
cached_views: 16000
cached_steps: 700
hard_negative_share: 0
