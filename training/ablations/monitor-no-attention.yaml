# Averages over cells.
cached_views: 16000
cached_steps: 700
attention_heads: 0
