"""One camera over time: stream checks, the gate and episodes."""
