"""Random fields, masks and kernels that the operators share."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

# Operators work on float32 BGR in [0, 1].
Array = NDArray[Any]


class Covered(NamedTuple):
    """An image with something on the lens. The masks are planes of any size, from 0 to 1."""

    image: Array
    # Where the lens is covered, smeared or wet, and how much of the scene that hides.
    soiled: Array
    occluded: Array


def to_float(image: Array) -> Array:
    return np.multiply(image, np.float32(1 / 255), dtype=np.float32)


def to_uint8(image: Array) -> Array:
    return cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)


def luminance(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def three_channels(plane: Array) -> Array:
    """Faster to compute with than a plane broadcast over the last axis."""
    return cv2.cvtColor(plane.astype(np.float32, copy=False), cv2.COLOR_GRAY2BGR)


def normal(shape: tuple[int, ...], rng: Generator) -> Array:
    return rng.standard_normal(shape, dtype=np.float32)


def blur(image: Array, sigma: float) -> Array:
    """Gaussian blur, taken at a lower resolution where that cannot be seen."""
    if sigma < 0.05:
        return image
    height, width = image.shape[:2]
    shrink = int(sigma // 3)
    if shrink < 2:
        return cv2.GaussianBlur(image, (0, 0), sigma)
    size = (max(width // shrink, 1), max(height // shrink, 1))
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma / shrink), (width, height))


def convolve(image: Array, kernel: Array) -> Array:
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def smooth_field(image: Array, wavelength: float, rng: Generator, octaves: int = 1) -> Array:
    """A plane of the image's size with about unit spread and features `wavelength` pixels wide."""
    height, width = image.shape[:2]
    field: Array = np.zeros((2, 2), np.float32)
    for octave in range(octaves):
        step = max(wavelength / 2**octave, 1.0)
        size = (int(width / step) + 2, int(height / step) + 2)
        field = cv2.resize(field, size, interpolation=cv2.INTER_CUBIC)
        field = field + normal(field.shape, rng) * 0.55**octave
    return cv2.resize(field, (width, height), interpolation=cv2.INTER_CUBIC)


def coordinates(image: Array) -> tuple[Array, Array]:
    """A row of x and a column of y, in pixels, that broadcast to the image's size."""
    height, width = image.shape[:2]
    return np.arange(width, dtype=np.float32)[None], np.arange(height, dtype=np.float32)[:, None]


def top_share_mask(field: Array, share: float, softness: float) -> Array:
    """A soft mask over the given share of the field's highest values."""
    cut = float(np.quantile(field[::4, ::4], 1 - min(share, 1.0)))
    return np.clip((field - cut) / softness + 0.5, 0, 1)


def mix(image: Array, other: Array, mask: Array) -> Array:
    mixed = other - image
    mixed *= three_channels(mask)
    mixed += image
    return mixed


def flat(image: Array, colour: Array) -> Array:
    """An image of one colour."""
    return np.tile(np.tile(colour.astype(np.float32), (1, image.shape[1], 1)), (len(image), 1, 1))


def tinted(grey: float, tint: float, rng: Generator) -> Array:
    return np.clip(grey * (1 + rng.normal(0, tint, 3)), 0, 1)


def warp(image: Array, shift_x: Array, shift_y: Array) -> Array:
    x, y = coordinates(image)
    return cv2.remap(image, x + shift_x, y + shift_y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)


def path_kernel(points: Array, weights: Array | None = None) -> Array:
    """The blur kernel of a point of light that moves along `points` (N x 2, in pixels)."""
    points = points - points.mean(0)
    radius = int(np.abs(points).max()) + 1
    edges = np.arange(-radius - 0.5, radius + 1)
    kernel = np.histogram2d(points[:, 1], points[:, 0], [edges, edges], weights=weights)[0]
    return kernel.astype(np.float32)


def disc_kernel(radius: float) -> Array:
    offsets = np.arange(-int(radius) - 1, int(radius) + 2, dtype=np.float32)
    return np.clip(radius + 0.5 - np.hypot(offsets[None], offsets[:, None]), 0, 1)


def line_kernel(length: float, angle: float) -> Array:
    steps = np.linspace(-length / 2, length / 2, 8 * int(length) + 8)
    return path_kernel(np.outer(steps, [np.cos(angle), np.sin(angle)]))
