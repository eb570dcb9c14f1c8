"""What the air and the light do to a vehicle's camera. Amounts run from 0 (nothing) to about 1."""

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import fields
from degman_core.degradations.fields import Array

_GAMMA = 2.2


def _airlight(image: Array, rng: Generator) -> Array:
    # Sand and smog are brown.
    sand = rng.uniform(0, 1) * np.array([0.65, 0.3, 0]) * (rng.random() < 0.15)
    return fields.flat(image, fields.tinted(rng.uniform(0.45, 0.95), 0.04, rng) * (1 - sand))


def fog(image: Array, density: float, rng: Generator) -> Array:
    """Koschmieder's law over a ground plane that recedes to a random horizon."""
    height, width = image.shape[:2]
    _, y = fields.coordinates(image)
    below_horizon = np.maximum(y / height - rng.uniform(0.2, 0.65), 0)
    nearness = rng.uniform(0, 1)
    # On an open road, all above the horizon is lost in it.
    farthest = 1.8 if rng.random() < 0.6 else rng.uniform(3, 9)
    depth = 1 - nearness + nearness * farthest / (1 + 5 * farthest * below_horizon)
    banks = fields.smooth_field(image, width / rng.uniform(1.5, 4), rng, octaves=4)
    transmission = np.exp(-2.2 * density * depth * np.exp(banks * rng.uniform(0, 0.3)))
    scattered = fields.blur(image, rng.uniform(0, 1.2) * density)
    air = _airlight(image, rng) + fields.three_channels(banks * rng.uniform(0, 0.15) ** 2 * 5)
    return fields.mix(air, scattered, transmission)


def veil(image: Array, density: float, rng: Generator) -> Array:
    """An evenly misted lens: the scene's own light, scattered, lies over it."""
    glow = np.array(cv2.mean(image)[:3]) * rng.uniform(0.9, 1.1) + rng.uniform(0, 0.55) ** 2
    kept = float(np.exp(-2.6 * density))
    return cv2.addWeighted(image, kept, fields.flat(image, glow), 1 - kept, 0)


def _specks(image: Array, per_pixel: float, rng: Generator) -> Array:
    plane = np.zeros(image.shape[:2], np.float32)
    count = int(plane.size * per_pixel) + 1
    plane.reshape(-1)[rng.integers(plane.size, size=count)] = rng.uniform(0.3, 1, count)
    return plane


def _falling(image: Array, particles: Array, haze: float, rng: Generator) -> Array:
    hazy = fog(image, haze, rng)
    colour = fields.flat(image, fields.tinted(rng.uniform(0.8, 1), 0.02, rng))
    return fields.mix(hazy, colour, np.minimum(particles, 1))


def rain(image: Array, amount: float, rng: Generator) -> Array:
    angle = rng.normal(np.pi / 2, 0.3)
    streaks: Array = np.zeros(image.shape[:2], np.float32)
    for length in rng.uniform(8, 40, 2):
        drops = _specks(image, amount * rng.uniform(0.05, 0.25) / length, rng)
        streaks += fields.convolve(drops, fields.line_kernel(length, angle)) * float(length)
    streaks = fields.blur(streaks, rng.uniform(0.4, 1)) * rng.uniform(0.4, 1)
    return _falling(image, streaks, amount * rng.uniform(0, 0.5), rng)


def snow(image: Array, amount: float, rng: Generator) -> Array:
    flakes = np.zeros(image.shape[:2], np.float32)
    for sigma in (rng.uniform(0.5, 1), rng.uniform(1, 2.8)):
        centres = _specks(image, amount * rng.uniform(0.002, 0.014) / sigma**2, rng)
        flakes += fields.blur(centres, sigma) * (sigma**2 * rng.uniform(8, 20))
    drift = rng.uniform(1, 4) ** 2
    flakes = fields.convolve(flakes, fields.line_kernel(drift, rng.normal(np.pi / 2, 0.6)))
    return _falling(image, flakes, amount * rng.uniform(0, 0.55), rng)


def glare(image: Array, amount: float, rng: Generator) -> Array:
    """The sun or a headlamp in view: a clipped core in a wide halo."""
    height, width = image.shape[:2]
    x, y = fields.coordinates(image)
    distance = np.hypot(x - rng.uniform(0, width), y - rng.uniform(0, 0.7 * height))
    radius = width * amount * rng.uniform(0.15, 0.35) + 1
    halo = 2 * amount**0.5 / (1 + (distance / radius) ** 2)
    return image + fields.three_channels(halo) * fields.flat(image, fields.tinted(0.95, 0.08, rng))


def overexposure(image: Array, amount: float, rng: Generator) -> Array:
    """Too much gain, with the flare that lifts the shadows."""
    flare = rng.uniform(0, 1)
    brighter = image * (1 + 5 * amount**1.5 * (1 - flare))
    # Half of the time the flare is white; otherwise it keeps each surface's hue.
    if rng.random() < 0.5:
        return brighter + 0.6 * amount * flare
    grey = fields.luminance(image) + 0.02
    return brighter + (image + 0.02) * fields.three_channels(0.6 * amount * flare / grey)


def low_light(image: Array, amount: float, rng: Generator) -> Array:
    """Few photons: shot and read noise in linear light, then whatever gain the camera has left."""
    exposure = 2 ** (-9 * amount)
    signal = cv2.pow(image, _GAMMA) * exposure
    variance = signal * 10 ** rng.uniform(-4.2, -2.8) + 10 ** rng.uniform(-8.5, -6.5)
    noise = fields.blur(fields.normal(image.shape, rng), rng.uniform(0, 0.9))
    gain = exposure ** -(rng.uniform(0, 0.75) ** 2)
    return cv2.pow(np.maximum(signal + noise * np.sqrt(variance), 0) * gain, 1 / _GAMMA)


def sensor_noise(image: Array, sigma: float, rng: Generator) -> Array:
    """High gain: grain that grows with the signal, clumped by demosaicing, in colour or grey."""
    if rng.random() < 0.35:
        grain = fields.three_channels(fields.normal(image.shape[:2], rng))
    else:
        grain = fields.normal(image.shape, rng)
    grain = fields.blur(grain, rng.uniform(0, 0.9))
    shot = rng.uniform(0, 1)
    return image + grain * np.sqrt(2 * shot * image + 1 - shot) * (sigma / float(grain[::4].std()))
