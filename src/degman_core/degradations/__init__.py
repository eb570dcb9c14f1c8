"""Synthetic degradations for training, demos and fault injection."""

from degman_core.degradations.catalogue import OPERATORS, REGIMES, degrade

__all__ = ["OPERATORS", "REGIMES", "degrade"]
