"""Training an enhancer for a detector."""
