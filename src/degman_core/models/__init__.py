"""Detector taps, the monitor, the enhancer and their weight files."""
