# The paper's loss: NT-Xent alone.
cached_views: 16000
cached_steps: 700
pristine_class: false
damage_weight: 0
regime_weight: 0
