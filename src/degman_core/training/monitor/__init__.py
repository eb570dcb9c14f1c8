"""Training a monitor."""
