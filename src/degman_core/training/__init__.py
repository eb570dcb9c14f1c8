"""Training the monitor and the enhancer."""
