"""Frames that were damaged between the sensor and the computer."""

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import fields
from degman_core.degradations.fields import Array


def _slices(image: Array, share: float, rng: Generator) -> list[slice]:
    """The lower rows, or a few bands, that make up about this share."""
    height, count = len(image), int(rng.integers(1, 5))
    if rng.random() < 0.45:
        return [slice(int(height * (1 - share)), height)]
    rows = int(height * share / count) + 1
    return [slice(top, top + rows) for top in rng.integers(max(height - rows, 1), size=count)]


def wrong_stride(image: Array, amount: float, rng: Generator) -> Array:
    """Rows are read at the wrong length, so the picture is sheared."""
    height, width = image.shape[:2]
    error = max(round(2 ** (amount * rng.uniform(-1, 6))), 1) * int(rng.choice([-1, 1]))
    step = 3 * width + error * int(rng.choice([1, 3], p=[0.3, 0.7]))
    flat = np.resize(image.ravel(), (height + 1) * max(step, 3 * width))
    rows = np.lib.stride_tricks.sliding_window_view(flat, 3 * width)[:: max(step, 1)]
    return rows[:height].reshape(image.shape).copy()


def repeated_rows(image: Array, share: float, rng: Generator) -> Array:
    """The last row or rows that arrived fill in for the rest."""
    damaged, period = image.copy(), int(rng.choice([1, 1, 1, 2, 8, 16]))
    for rows in _slices(image, share, rng):
        first = max(min(rows.start, len(image) - period), 0)
        damaged[rows] = np.resize(image[first : first + period], damaged[rows].shape)
    return damaged


def lost_slices(image: Array, share: float, rng: Generator) -> Array:
    """Missing data, which decoders show as grey, green or garbage."""
    damaged = image.copy()
    colours = np.array([*[(0.5, 0.5, 0.5)] * 3, (0, 0.53, 0), (1, 0.47, 1), rng.random(3)])
    colour, kind = colours[rng.integers(len(colours))], rng.random()
    for rows in _slices(image, share, rng):
        if not (part := damaged[rows]).size:
            continue
        if kind < 0.7:
            part[:] = colour
        elif kind < 0.85:
            blocks = rng.random((len(part) // 16 + 1, image.shape[1] // 16 + 1, 3), np.float32)
            part[:] = cv2.resize(blocks, part.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        else:
            part[:] = np.roll(part, rng.integers(image.shape[1]), 1) + (colour - 0.5) * 0.7
    return damaged


def flicker(image: Array, depth: float, rng: Generator) -> Array:
    """Bands from a rolling shutter under pulsed light, or from a noisy supply."""
    _, y = fields.coordinates(image)
    wave = np.sin(y / len(image) * 2 * np.pi * 2 ** rng.uniform(1.3, 4.7) + rng.uniform(0, 7))
    wave = np.clip((wave + rng.uniform(-0.3, 0.3)) * 2 ** rng.choice([0, rng.uniform(0, 5)]), -1, 1)
    return image * (1 - depth * (wave[..., None] + 1) / 2).astype(np.float32)
