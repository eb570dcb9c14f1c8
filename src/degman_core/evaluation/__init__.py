"""Measuring the monitor and the enhancer. Needs the `eval` extra."""
