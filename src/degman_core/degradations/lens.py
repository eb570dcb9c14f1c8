"""What lands on a vehicle's lens, and how its mount moves."""

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import fields
from degman_core.degradations.fields import Array, Covered


def drops(image: Array, share: float, rng: Generator) -> Covered:
    """Beads of water: small lenses that bend and blur what is behind them and catch the sky."""
    size = 3 * 2 ** rng.uniform(0, 3.3)
    surface = fields.smooth_field(image, size, rng)
    mask = fields.top_share_mask(surface, share, rng.uniform(0.05, 0.5))
    slope_y, slope_x = np.gradient(surface)
    bend = size**2 * rng.uniform(0.1, 1)
    seen = fields.blur(fields.warp(image, slope_x * bend, slope_y * bend), rng.uniform(0.5, 3))
    glint = np.clip(slope_y * size * rng.uniform(0, 0.25) + rng.uniform(0, 0.35), -0.1, 0.6)
    sky = fields.flat(image, fields.tinted(0.95, 0.08, rng))
    wet = np.clip(fields.blur(mask, 10) * 3, 0, 1)
    return Covered(fields.mix(image, fields.mix(seen, sky, glint), mask), wet, mask * 0.5)


def mud(image: Array, share: float, rng: Generator) -> Covered:
    size = 5 * 2 ** rng.uniform(0, 4.3)
    mask = fields.top_share_mask(
        fields.smooth_field(image, size, rng, 3), share, rng.uniform(0.1, 0.9)
    )
    earth = np.array([rng.uniform(0.3, 0.8), rng.uniform(0.65, 0.9), 1]) * rng.uniform(0.1, 0.55)
    muddy = fields.mix(image, fields.flat(image, earth), mask * rng.uniform(0.8, 1))
    return Covered(muddy, np.clip(fields.blur(mask, 6) * 2.5, 0, 1), mask)


def ice(image: Array, amount: float, rng: Generator) -> Covered:
    """Rime: a bright, grainy film crossed by ridges."""
    ridges = np.exp(-np.abs(fields.smooth_field(image, 2 ** rng.uniform(3, 6), rng, 4)) * 4)
    grain = fields.smooth_field(image, rng.uniform(1.5, 5), rng)
    patches = fields.smooth_field(image, image.shape[1] / 3, rng, 3)
    texture = 1 + ridges * rng.uniform(0, 0.9) + grain * rng.uniform(0.03, 0.3) + patches * 0.25
    colour = np.array([1, rng.uniform(0.88, 1), rng.uniform(0.75, 1)]) * rng.uniform(0.75, 1)
    film = np.clip(texture * amount * 0.65, 0, 1)
    iced = fields.mix(fields.blur(image, rng.uniform(0, amount)), fields.flat(image, colour), film)
    return Covered(iced, np.clip(film * 4, 0, 1), 0.6 * film**2)


def _one_side(image: Array, share: float, softness: float, rng: Generator) -> Array:
    """A mask over `share` of the image: behind a straight or ragged edge, or around a point."""
    height, width = image.shape[:2]
    x, y = fields.coordinates(image)
    if rng.random() < 0.25:
        field = -np.hypot(x - rng.uniform(0.2, 0.8) * width, y - rng.uniform(0.2, 0.8) * height)
    else:
        angle = rng.integers(4) * np.pi / 2 + (rng.normal(0, 0.5) if rng.random() < 0.5 else 0)
        field = x * float(np.cos(angle)) + y * float(np.sin(angle))
    if rng.random() < 0.5:
        field = field + fields.smooth_field(image, width / 4, rng, 2) * (width * 0.06)
    return fields.top_share_mask(field, share, softness)


def blockage(image: Array, share: float, rng: Generator) -> Covered:
    """Something opaque on the lens: tape, a leaf, packed snow, a finger."""
    grey = float(
        rng.choice([0, rng.uniform(0, 0.15), rng.uniform(0, 1), 1], p=[0.2, 0.3, 0.4, 0.1])
    )
    cover = fields.flat(image, fields.tinted(grey, float(rng.choice([0, 0.05, 0.35])), rng))
    if rng.random() < 0.55:
        shading = fields.smooth_field(image, image.shape[1] / 3, rng) * rng.uniform(0, 0.15) * grey
        grain = fields.normal(image.shape[:2], rng) * rng.uniform(0, 0.012)
        cover = cover + fields.three_channels(shading + grain)
    mask = _one_side(image, share, 2 ** rng.uniform(-1, 6), rng)
    return Covered(fields.mix(image, cover, mask), mask, mask)


def smear(image: Array, share: float, rng: Generator) -> Covered:
    """Grease or a wiper's film: part of the view is out of focus and milky."""
    milk = rng.uniform(0, 0.6) ** 2
    smeared = fields.blur(image, 2 ** rng.uniform(1.3, 4)) * (1 - milk) + 0.75 * milk
    mask = _one_side(image, share, 2 ** rng.uniform(0, 6), rng)
    return Covered(fields.mix(image, smeared, mask), mask, mask * 0.7)


def shake(image: Array, pixels: float, rng: Generator) -> Array:
    """A mount that vibrates during the exposure."""
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, rng.uniform(0, 0.25), 96))
    path = np.cumsum(np.stack([np.cos(heading), np.sin(heading)], 1), 0) * (pixels / 96)
    dwell = np.exp(-np.linspace(0, rng.uniform(0, 3), 96))
    return fields.convolve(image, fields.path_kernel(path, dwell))


def speed_blur(image: Array, growth: float, rng: Generator) -> Array:
    """Forward motion in a long exposure: the scene streams out from the vanishing point."""
    height, width = image.shape[:2]
    centre = (rng.uniform(0.2, 0.8) * width, rng.uniform(0.2, 0.8) * height)
    # Each pass doubles the number of exposures that are averaged.
    for halving in range(1, int(rng.integers(4, 6))):
        matrix = cv2.getRotationMatrix2D(centre, 0, 1 + growth / 2**halving)
        image = cv2.addWeighted(image, 0.5, cv2.warpAffine(image, matrix, (width, height)), 0.5, 0)
    return image


def shimmer(image: Array, pixels: float, rng: Generator) -> Array:
    """Refraction by a sheet of running water or hot air."""
    wavelength = 2 ** rng.uniform(1, 4.6)
    shift_x, shift_y = (fields.smooth_field(image, wavelength, rng) for _ in range(2))
    reach = pixels * (wavelength / 6) ** 0.5
    return fields.warp(image, shift_x * reach, shift_y * reach)
