"""How healthy cameras and roads differ from photographs. None of this may raise an alarm."""

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import distortions, fields
from degman_core.degradations.fields import Array


def healthy_camera(image: Array, oversampling: float, rng: Generator) -> Array:
    """Vary a float image as a sound camera might.

    `oversampling` is how many camera pixels make one network pixel: a camera with more of them
    may be softer and more compressed for the same result.
    """
    if rng.random() < 0.3:
        image = _open_sky(image, rng)
    if rng.random() < 0.3:
        image = _asphalt(image, rng)
    if rng.random() < 0.2:
        image = _bonnet(image, rng)
    image = _tone(image, rng)
    if rng.random() < 0.5:
        image = fields.blur(image, rng.uniform(0.2, 0.6) * oversampling)
    if rng.random() < 0.25:
        image = image + fields.normal(image.shape, rng) * (rng.uniform(0, 0.008) * oversampling)
    if rng.random() < 0.3:
        image = distortions.sharpen(image, rng.uniform(0, 0.7), rng)
    if rng.random() < 0.6:
        image = distortions.jpeg(image, rng.uniform(max(100 - 32 * oversampling, 35), 95), rng)
    return np.clip(image, 0, 1)


def _tone(image: Array, rng: Generator) -> Array:
    saturation = 0.0 if rng.random() < 0.08 else rng.uniform(0.55, 1.25)
    colour = saturation * np.eye(3) + (1 - saturation) * np.array([[0.114, 0.587, 0.299]])
    balance = np.exp(rng.normal(0, 0.05 if saturation else 0, (3, 1)))
    image = np.maximum(cv2.transform(image, colour * balance), 0)
    image = cv2.pow(image, float(np.exp(rng.uniform(-0.15, 0.45))))
    windscreen = rng.uniform(0, 0.07) if rng.random() < 0.4 else 0.0
    return np.minimum(image * float(np.exp(rng.uniform(-0.35, 0.35))) + windscreen, 1)


def _rows_above(image: Array, share: float, roughness: float, rng: Generator) -> Array:
    """A sharp mask above a skyline that leaves `share` of the rows above it on average."""
    height, width = image.shape[:2]
    x, y = fields.coordinates(image)
    line = fields.smooth_field(image[:1], width / rng.uniform(2, 8), rng, octaves=6)
    valley = 1 - 4 * np.abs(x / width - 0.5)
    return np.clip(height * (share + roughness * (line + valley)) - y, 0, 1)


def _open_sky(image: Array, rng: Generator) -> Array:
    if rng.random() < 0.6:
        colour = np.array([1, rng.uniform(0.65, 0.9), rng.uniform(0.4, 0.7)]) * rng.uniform(0.6, 1)
    else:
        colour = fields.tinted(rng.uniform(0.65, 1.1), 0.03, rng)
    _, y = fields.coordinates(image)
    clouds = fields.smooth_field(image, image.shape[1] / 4, rng, 5) * rng.uniform(0, 0.55) ** 2
    paleness = np.clip(y / len(image) * rng.uniform(0, 1.2) + clouds, 0, 1)
    sky = fields.mix(fields.flat(image, colour), np.full_like(image, 0.92), paleness)
    skyline = _rows_above(image, rng.uniform(0.15, 0.5), rng.uniform(0.02, 0.1), rng)
    return fields.mix(image, sky, skyline)


def _asphalt(image: Array, rng: Generator) -> Array:
    height, width = image.shape[:2]
    wear = fields.smooth_field(image, width / 3, rng, 4) * rng.uniform(0.005, 0.04)
    wear += fields.smooth_field(image, rng.uniform(1.5, 4), rng) * rng.uniform(0, 0.012)
    road = fields.flat(image, fields.tinted(rng.uniform(0.2, 0.55), 0.05, rng))
    paint = np.zeros((height, width), np.uint8)
    vanishing = (rng.uniform(0.3, 0.7) * width, height * 0.5)
    for foot in rng.uniform(-0.5, 1.5, rng.integers(4)) * width:
        corners = np.array([vanishing, (foot, height), (foot + width * 0.025, height)], np.int32)
        cv2.fillConvexPoly(paint, corners, (int(rng.uniform(30, 120)),), cv2.LINE_AA)
    road += fields.three_channels(wear + fields.to_float(paint))
    return fields.mix(road, image, _rows_above(image, rng.uniform(0.6, 0.85), -0.03, rng))


def _bonnet(image: Array, rng: Generator) -> Array:
    paint = fields.flat(image, fields.tinted(rng.uniform(0.02, 0.25), 0.15, rng))
    reflection = fields.blur(cv2.flip(image, 0), 5) * rng.uniform(0, 0.3)
    edge = fields.blur(_rows_above(image, rng.uniform(0.78, 0.95), -0.01, rng), 2)
    return fields.mix(paint + reflection, image, edge)
