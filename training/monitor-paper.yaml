# The paper's own method: a fine-tuned auxiliary branch on its taps, pooled over pixels, trained
# with NT-Xent alone on ARNIQA's 24 distortions, with a half-crop hard negative for every pair.
# The paper states no schedule. This one needs a GPU, and has only been run for a few steps.
form: auxiliary
taps: paper
readout: pixels
attention_heads: 1
embedding: 128
views:
  size: [640, 640]
  vehicle_operators: false
  operator_odds: {}
  length_odds: [1, 1, 1, 1]
  least_severity: null
  healthy_share: 0
pristine_share: 0.05
hard_negative_share: 1
pristine_class: false
damage_weight: 0
# The paper names no regimes. This trains that output, and barely moves the embedding.
regime_weight: 0.01
cached_views: 0
cached_steps: 0
live_steps: 20000
live_batch: 128
live_learning_rate: 0.001
