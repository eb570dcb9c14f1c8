"""Plain camera faults made from a healthy frame. None of them may pass as nominal."""

from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.frames.frame import Image
from degman_core.results import Detections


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


def _with_blob(bgr: Image, share: float, objects: Detections, rng: Generator) -> Image:
    """An opaque ellipse of any colour over the surest object, or else over the middle."""
    height, width = bgr.shape[:2]
    x, y = objects.xyxy[0].reshape(2, 2).mean(0) if len(objects) else (width / 2, height / 2)
    radii = (share * width * height / np.pi) ** 0.5 * rng.uniform(0.8, 1.25) ** np.array([1, -1])
    # All of it stays in view, so that it covers its share.
    centre = np.clip((x, y), radii, (width, height) - radii)
    colour = rng.integers(256, size=3).tolist()
    return cv2.ellipse(bgr.copy(), (centre.tolist(), (2 * radii).tolist(), 0), colour, -1)


def impaired_frames(bgr: Image, objects: Detections, rng: Generator) -> dict[str, Image]:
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
        **{f"blob over {s:.0%}": _with_blob(bgr, s, objects, rng) for s in (0.05, 0.1, 0.2)},
    }
