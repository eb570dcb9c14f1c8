"""Timing degman beside Ultralytics, on the same weights and frames."""
