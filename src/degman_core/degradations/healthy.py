"""How healthy cameras and roads differ from photographs. None of this may raise an alarm."""

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import distortions, fields
from degman_core.degradations.fields import Array

_LAMP_COLOURS = ((1, 1, 1), (0.5, 0.8, 1), (0.15, 0.15, 1), (0.7, 1, 0.2))


def healthy_camera(image: Array, oversampling: float, rng: Generator) -> Array:
    """Vary a float image as a sound camera might.

    `oversampling` is how many camera pixels make one network pixel: a camera with more of them
    may be softer and more compressed for the same result.
    """
    on_a_road = rng.random() < 0.45
    for change, on_road, elsewhere in (
        (_open_sky, 0.75, 0.08),
        (_asphalt, 0.85, 0.05),
        (_truck, 0.12, 0.04),
        (_bonnet, 0.45, 0.05),
        (_infrared, 0.12, 0.02),
        (_night, 0.28, 0.05),
        (_fisheye, 0.25, 0.15),
    ):
        if rng.random() < (on_road if on_a_road else elsewhere):
            image = change(image, rng)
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
    road = fields.flat(image, fields.tinted(rng.uniform(0.12, 0.65), 0.05, rng))
    paint = np.zeros((height, width), np.uint8)
    vanishing = (rng.uniform(0.3, 0.7) * width, height * 0.5)
    for foot in rng.uniform(-0.5, 1.5, rng.integers(4)) * width:
        corners = np.array([vanishing, (foot, height), (foot + width * 0.025, height)], np.int32)
        cv2.fillConvexPoly(paint, corners, (int(rng.uniform(30, 120)),), cv2.LINE_AA)
    road += fields.three_channels(wear + fields.to_float(paint))
    return fields.mix(road, image, _rows_above(image, rng.uniform(0.5, 0.85), -0.03, rng))


def _bonnet(image: Array, rng: Generator) -> Array:
    grey = rng.uniform(0.02, 0.25) if rng.random() < 0.7 else rng.uniform(0.25, 0.8)
    paint = fields.flat(image, fields.tinted(grey, 0.15, rng))
    reflection = fields.blur(cv2.flip(image, 0), 5) * rng.uniform(0, 0.3)
    x, y = fields.coordinates(image)
    curve = rng.uniform(-0.5, 0.5) * (x / image.shape[1] - rng.uniform(0.4, 0.6)) ** 2
    below = y / len(image) - rng.uniform(0.72, 0.95) - curve
    seam = np.exp(-(((below - rng.uniform(0, 0.12)) / rng.uniform(0.004, 0.03)) ** 2))
    shine = fields.three_channels(seam * rng.uniform(-0.2, 0.4) - below * rng.uniform(0, 1) * grey)
    edge = np.clip(below * len(image) / rng.uniform(1, 8), 0, 1)
    return fields.mix(image, np.clip(paint + reflection + shine, 0, 1), edge)


def _truck(image: Array, rng: Generator) -> Array:
    """A plain panel that fills much of the view. Unlike dirt, its seams and marks are sharp."""
    height, width = image.shape[:2]
    across, down = (rng.uniform(0.3, 0.95, 2) * (width, height)).astype(int) + 1
    left, top = rng.integers(width - across + 1), rng.integers(height - down + 1) // 2
    result = image.copy()
    part = result[top : top + down, left : left + across]
    panel = fields.flat(part, fields.tinted(rng.uniform(0.1, 0.9), rng.choice([0.03, 0.3]), rng))
    shade = 1 + fields.smooth_field(part, across / 2, rng, 6) * rng.uniform(0.01, 0.08)
    for lines in (shade, shade.T):
        for place in (0, len(lines) - 3, *rng.integers(len(lines), size=rng.integers(2, 9))):
            lines[place : place + rng.integers(1, 4)] *= rng.uniform(0.4, 0.9)
    panel *= fields.three_channels(shade)
    for _ in range(rng.integers(1, 5)):
        y, x = rng.integers(down), rng.integers(across)
        mark = np.s_[y : y + rng.integers(down // 4 + 1), x : x + rng.integers(across // 3 + 1)]
        panel[mark] = part[mark]
    rows = int(down * rng.uniform(0.75, 0.95))
    part[:rows] = panel[:rows]
    part[rows:] *= 0.35
    return np.minimum(result, 1)


def _night(image: Array, rng: Generator) -> Array:
    """A lit street: a black sky, pools of light, and lamps with their halos."""
    height, width = image.shape[:2]
    small = np.zeros((height // 4 + 1, width // 4 + 1, 3), np.float32)
    _, y = fields.coordinates(small)
    horizon = rng.uniform(0.35, 0.6)
    lit = np.clip((y / len(small) - horizon) / rng.uniform(0.1, 0.4) + 1, 0, 1) ** 2
    pools = np.exp(fields.smooth_field(small, small.shape[1] / 4, rng, 2) * rng.uniform(0.3, 0.8))
    # The dashboard is unlit.
    lit *= np.clip((rng.uniform(0.7, 1.2) - y / len(small)) / rng.uniform(0.02, 0.2), 0.1, 1)
    light = np.minimum((lit + rng.uniform(0, 0.3) ** 2) * pools * rng.uniform(0.1, 0.55), 1)
    cast = np.array([rng.uniform(0.55, 1), rng.uniform(0.8, 1), 1], np.float32)
    lamps = np.zeros_like(image)
    for _ in range(rng.integers(3, 25)):
        centre = (int(rng.normal(0.5, 0.25) * width), int(rng.normal(horizon - 0.05, 0.1) * height))
        colour = _LAMP_COLOURS[rng.choice(len(_LAMP_COLOURS), p=[0.4, 0.3, 0.2, 0.1])]
        radius = int(width * 0.002 * 2 ** rng.uniform(0, 2.7)) + 1
        cv2.circle(lamps, centre, radius, colour, -1)
    halos = fields.blur(lamps, width * rng.uniform(0.005, 0.025)) * rng.uniform(1, 4)
    gain = cv2.resize(fields.three_channels(light) * cast, (width, height))
    return np.minimum(image * gain + lamps + halos + rng.uniform(0, 0.25) ** 2, 1)


def _infrared(image: Array, rng: Generator) -> Array:
    """Grey, with a dark sky over warm ground."""
    grey = np.clip(1 - fields.luminance(image), 0, 1)
    detail = (grey - fields.blur(grey, 6)) * rng.uniform(0, 1.2)
    if rng.random() < 0.6:
        _, y = fields.coordinates(image)
        ground = np.clip((y / len(image) - rng.uniform(0, 0.3)) / rng.uniform(0.2, 0.6), 0, 1)
        grey = grey + (0.1 + ground * rng.uniform(0.5, 0.85) - grey) * rng.uniform(0.4, 0.8)
    return fields.three_channels(np.clip(grey * rng.uniform(0.9, 1.3) + detail, 0, 1))


def _fisheye(image: Array, rng: Generator) -> Array:
    """Barrel distortion, and an image circle that leaves the corners black."""
    height, width = image.shape[:2]
    x, y = fields.coordinates(image)
    x, y = x - width * rng.uniform(0.48, 0.52), y - height * rng.uniform(0.46, 0.54)
    radius = np.hypot(x, y) / (np.hypot(width, height) / 2 * rng.uniform(0.68, 0.98))
    bend = (radius**2 - 0.8) * rng.uniform(0, 0.35)
    bent = fields.warp(image, (x * bend).astype(np.float32), (y * bend).astype(np.float32))
    falloff = 1 - rng.uniform(0, 0.6) * np.minimum(radius, 1) ** 4
    inside = np.clip((1 - radius) / 2 ** rng.uniform(-7, -2.3), 0, 1) * falloff
    return fields.mix(np.full_like(image, rng.uniform(0, 0.25) ** 2), bent, inside)
