"""Plain camera faults made from a healthy frame. None of them may pass as nominal."""

from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.frames.frame import Image


def blank_frames(like: Image, rng: Generator) -> dict[str, Image]:
    """Frames with no scene at all, which must be unsafe under any calibration."""
    height, width = like.shape[:2]
    y, x = np.ogrid[:height, :width]
    leak = 40 * np.exp(-np.hypot(x - rng.uniform(0, width), y) / (0.3 * width))[..., None]
    frames = {
        "black": np.zeros(like.shape),
        "white": np.full(like.shape, 255),
        "flat colour": np.broadcast_to(rng.integers(256, size=3), like.shape),
        "static": rng.integers(256, size=like.shape),
        "capped": rng.normal(8, rng.uniform(1, 6), like.shape) + leak * rng.random(),
    }
    return {name: frame.clip(0, 255).astype(np.uint8) for name, frame in frames.items()}


def impaired_frames(bgr: Image, rng: Generator) -> dict[str, Image]:
    height, width = bgr.shape[:2]
    halves: list[Any] = [
        np.s_[:, : width // 2],
        np.s_[:, width // 2 :],
        np.s_[: height // 2],
        np.s_[height // 2 :],
    ]
    covered = bgr.copy()
    covered[halves[rng.integers(4)]] = rng.choice(
        [(0, 0, 0), (30, 45, 60), (128, 128, 128), (235, 235, 235)]
    )
    return {
        "half-covered": covered,
        "smeared": cv2.blur(bgr, (max(width // 40, 1), max(width // 160, 1))),
        "blown-out": cv2.convertScaleAbs(bgr, alpha=4, beta=40),
    }
