"""Dirt and water on the lens, drawn as optics would: out of focus, and blended in linear light."""

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import fields
from degman_core.degradations.fields import Array, Covered

# Masks are smooth, so they are drawn at this fraction of the image's size.
_SHRINK = 4


def _canvas(image: Array) -> Array:
    height, width = image.shape[:2]
    return np.zeros((max(height // _SHRINK, 8), max(width // _SHRINK, 8)), np.float32)


def _resized(small: Array, like: Array) -> Array:
    return cv2.resize(small, like.shape[1::-1])


def _defocused(plane: Array, radius: float) -> Array:
    return fields.convolve(plane, fields.disc_kernel(radius))


def _patches(canvas: Array, share: float, rng: Generator) -> Array:
    """A hard mask of one large patch or of many, over `share` of the view."""
    width = canvas.shape[1]
    field = fields.smooth_field(canvas, width * 2 ** rng.uniform(-3.3, -0.7), rng, 3)
    if rng.random() < 0.55:
        x, y = fields.coordinates(canvas)
        # A wide cover may as well leave one opening.
        sign, margin = (-1, 0.25) if share > 0.5 and rng.random() < 0.6 else (1, 0)
        centre_x, centre_y = rng.uniform(margin, 1 - margin, 2) * (width, len(canvas))
        distance = np.hypot(x - centre_x, (y - centre_y) * 2 ** rng.uniform(-0.8, 0.8)) / width
        field = field * rng.uniform(0.01, 0.1) - sign * distance
    return fields.top_share_mask(field, share, 1e-4).astype(np.float32)


def dirt(image: Array, share: float, rng: Generator) -> Covered:
    """Mud, slush or snow. Thin parts pass red light best, which gives mud its brown rim."""
    canvas = _canvas(image)
    width = canvas.shape[1]
    radius = width * rng.uniform(0.07, 0.27) ** 2
    wet = _patches(canvas, share, rng)
    lumps = fields.smooth_field(canvas, width * 2 ** rng.uniform(-5.5, -2), rng, 2)
    # Muddy water wets most of the lens, and is thick only here and there.
    watery = rng.random() < 0.25 + 0.4 * share
    if watery:
        lumps = fields.smooth_field(canvas, width * 2 ** rng.uniform(-3.3, -1.5), rng, 4)
        radius = width * rng.uniform(0.012, 0.045)
        depth = lumps * rng.uniform(0.8, 1.8) + rng.uniform(-1, 0.8)
    else:
        depth = lumps * rng.uniform(0, 1.1) + rng.uniform(0, 2.3)
    thickness = _defocused(wet, radius) * np.exp(np.minimum(depth, 4))
    brown = rng.uniform(0, 1) if rng.random() < 0.75 else 0.0
    absorption = (1 + 2.2 * brown, 1 + 0.7 * brown, 1 - 0.2 * brown)
    passed = _defocused(cv2.merge([np.exp(-thickness * k) for k in absorption]), radius * 0.6)
    if rng.random() < 0.6:
        own = fields.tinted(rng.uniform(0, 0.09), 0.2, rng)
    elif rng.random() < 0.6:
        own = np.array([rng.uniform(0.35, 0.9), rng.uniform(0.7, 0.95), 1]) * rng.uniform(0.1, 0.7)
    else:
        own = fields.tinted(rng.uniform(0.3, 0.95), 0.05, rng)
    # It is lit by the scene, and so is dark at night.
    own = own * min(cv2.mean(image)[1] * 2.5, 1)
    shading = np.exp(_defocused(lumps, radius) * rng.uniform(0, 0.5))
    glow = (1 - passed) * fields.flat(passed, own**2) * fields.three_channels(shading)

    rim = np.clip(_defocused(wet, radius * rng.uniform(1, 2) + 1) * 2.5, 0, 1)
    light = image * image
    smeared = fields.blur(light, width * _SHRINK * 0.004 * 2 ** rng.uniform(watery, 3))
    light = fields.mix(light, smeared, _resized(rim * min(rng.uniform(0.6, 1.5), 1), image))
    # What the rim leaves clear is often wet too.
    if watery and share > 0.5 and rng.random() < 0.5:
        light, rim = fields.blur(light, width * _SHRINK * rng.uniform(0.003, 0.012)), canvas + 1
    seen = np.sqrt(np.maximum(light * _resized(passed, image) + _resized(glow, image), 0))
    return Covered(seen * rng.uniform(1, 1 + 0.7 * share), rim, 1 - passed[..., 1])


def debris(image: Array, share: float, rng: Generator) -> Covered:
    """One opaque thing of any colour, such as a leaf, an insect or a sticker."""
    height, width = image.shape[:2]
    corners = int(rng.choice([4, int(rng.integers(5, 12)), 64], p=[0.12, 0.13, 0.75]))
    angles = (np.arange(corners) + 0.5) * (2 * np.pi / corners)
    waves = np.arange(2, 7)[:, None]
    ripples = np.sin(waves * angles + rng.uniform(0, 7, (5, 1))) * rng.normal(0, 1, (5, 1)) / waves
    reach = np.exp(ripples.sum(0) * rng.choice([0, rng.uniform(0, 0.4)]))
    stretch = 2 ** rng.uniform(-0.6, 0.6)
    outline = reach * (np.cos(angles) * stretch + 1j * np.sin(angles) / stretch)
    outline *= np.exp(1j * rng.choice([0, rng.uniform(0, np.pi)]))
    points = np.stack([outline.real, outline.imag], 1).astype(np.float32)
    points *= (share * width * height / cv2.contourArea(points)) ** 0.5
    points += rng.uniform(0.08, 0.92, 2) * (width, height)
    shape = np.zeros((height, width), np.uint8)
    cv2.fillPoly(shape, [points.astype(np.int32)], (255,), cv2.LINE_AA)
    mask = fields.blur(
        fields.to_float(shape), width * 0.0005 * 2 ** (6.5 * rng.random() ** 1.5 - 1)
    )

    colour = rng.random(3) if rng.random() < 0.5 else fields.tinted(rng.random() ** 1.5, 0.15, rng)
    cover = fields.flat(image, colour)
    if rng.random() < 0.45:
        texture = fields.smooth_field(image, width * 2 ** rng.uniform(-6, -2), rng, 2)
        cover *= fields.three_channels(1 + texture * rng.uniform(0, 0.4) ** 2)
    if rng.random() < 0.3:
        cover += fields.normal(image.shape, rng) * rng.uniform(0, 0.03)
    return Covered(fields.mix(image, cover, mask), np.minimum(mask * 1.5, 1), mask)


def raindrops(image: Array, share: float, rng: Generator) -> Covered:
    """Each drop shows the scene shrunk and upside down inside a dark rim, all out of focus."""
    height, width = image.shape[:2]
    typical = width * 0.007 * 2 ** rng.uniform(0, 4)
    typical = max(min(typical, (share * width * height / np.pi) ** 0.5), 2)
    scene = cv2.flip(cv2.resize(image, (48, 48), interpolation=cv2.INTER_AREA), -1)
    sky = fields.flat(scene, fields.tinted(rng.uniform(0.5, 1), 0.05, rng))
    ends = rng.permutation([rng.uniform(0, 0.3), rng.uniform(0.1, 0.9)])
    top_lit = np.linspace(ends[0], ends[1], 48)
    scene = fields.mix(fields.blur(scene, rng.uniform(1, 8)), sky, np.tile(top_lit[:, None], 48))
    x, y = fields.coordinates(scene)
    distance = np.hypot(x - 23.5, y - 23.5) / 24
    scene *= fields.three_channels(1 - rng.uniform(0, 0.7) * np.minimum(distance, 1) ** 6)
    glint = np.exp(-(np.hypot(x - rng.uniform(10, 38), y - rng.uniform(8, 40)) ** 2) / 30)
    scene += fields.three_channels(glint * rng.choice([0, rng.uniform(0, 1.2)]))
    disc = fields.three_channels(np.clip((1 - distance) * 12, 0, 1))
    sprite = np.dstack([scene * scene * disc, disc[..., 0]])

    layer: Array = np.zeros((height, width, 4), np.float32)
    for _ in range(min(round(share * width * height / (np.pi * typical**2)), 400)):
        across = 2 * typical * np.exp(rng.normal(0, 0.35))
        size = (int(across) + 2, int(across * rng.uniform(0.85, 1.7)) + 2)
        left, top = (
            int(rng.uniform(0, side) - own / 2)
            for side, own in zip((width, height), size, strict=True)
        )
        place = layer[max(top, 0) : top + size[1], max(left, 0) : left + size[0]]
        drop = cv2.resize(sprite, size)[max(-top, 0) :, max(-left, 0) :]
        drop = drop[: place.shape[0], : place.shape[1]]
        place += drop - place * drop[..., 3:]
    layer = fields.blur(layer, typical * 2 ** rng.uniform(-4, -0.7)) * rng.uniform(0.6, 1)
    mask = np.ascontiguousarray(layer[..., 3])
    light = image * image
    # A wide drop mostly blurs what is behind it.
    behind = fields.blur(light, typical * 0.4) * fields.three_channels(mask)
    own = rng.uniform(0.15, 1) if typical > 0.03 * width else rng.uniform(0.55, 1)
    light += own * layer[..., :3] + (1 - own) * behind - light * fields.three_channels(mask)
    wet = np.clip(fields.blur(mask, width * 0.015) * 4.5, 0, 1)
    return Covered(np.sqrt(np.maximum(light, 0)), wet, mask * 0.8)


def film(image: Array, amount: float, rng: Generator) -> Covered:
    """Grease, a fingerprint or a sheet of water: light spreads unevenly into halos and streaks."""
    canvas = _canvas(image)
    width = canvas.shape[1]
    extent = _patches(canvas, rng.random() ** 0.6, rng) if rng.random() < 0.7 else canvas + 1
    extent = fields.blur(extent, width * rng.uniform(0.005, 0.06))
    uneven = fields.smooth_field(canvas, width * 2 ** rng.uniform(-4, -1.3), rng, 3)
    strength = extent * (1 - np.exp(-3.2 * amount * np.exp(uneven * rng.uniform(0.3, 0.8))))
    if rng.random() < 0.35:
        # Water leaves nothing sharp behind it.
        strength = extent
    if rng.random() < 0.3:
        # It thins out, but does not end.
        strength = np.maximum(strength, rng.uniform(0.1, 0.4))
    light = image * image
    # Clipped highlights are brighter than they look, and so have the widest halos.
    small = cv2.resize(light, canvas.shape[::-1], interpolation=cv2.INTER_AREA)
    small += np.maximum(small - 0.85, 0) * rng.uniform(0, 8)
    if rng.random() < 0.4:
        streak = fields.line_kernel(width * rng.uniform(0.02, 0.15), rng.uniform(0, np.pi))
        small = fields.convolve(small, streak)
    bends = (fields.smooth_field(small, width / 3, rng) * (width * 0.02 * amount) for _ in "xy")
    halo = fields.blur(fields.warp(small, *bends), width * 0.004 * 2 ** rng.uniform(0, 3.3))
    milk = fields.flat(halo, fields.tinted(rng.uniform(0.2, 0.8), 0.08, rng))
    halo = fields.mix(halo, milk, np.clip(rng.uniform(0, 0.55) ** 2 * (1 + 0.5 * uneven), 0, 1))
    # A film that thickens blurs more and more, where a haze only mixes two pictures.
    if rng.random() < 0.4:
        softer = fields.blur(light, width * _SHRINK * rng.uniform(0.002, 0.008))
        light = fields.mix(light, softer, _resized(np.minimum(2.5 * strength, 1), image))
    light = fields.mix(light, _resized(halo, image), _resized(strength, image))
    soiled = np.clip(fields.blur(strength, width * 0.03) * 2.6, 0, 1)
    return Covered(np.sqrt(np.maximum(light, 0)), soiled, 0.8 * strength**3)


def dust(image: Array, amount: float, rng: Generator) -> Covered:
    """Dried spray: specks all over the lens, which shade the scene and scatter the sun."""
    canvas = _canvas(image)
    width = canvas.shape[1]
    clumps = fields.smooth_field(canvas, width / rng.uniform(2, 8), rng, 2) * rng.uniform(0, 0.7)
    rarity = 2 ** rng.uniform(2, 7)
    specks = (rng.random(canvas.shape) * rarity < np.exp(clumps)) * np.float32(rarity)
    radius = rarity**0.5 * rng.uniform(0.15, 0.6)
    cover = 1 - np.exp(-0.5 * amount * _defocused(specks, radius))
    tint = np.array([rng.uniform(0.55, 1), rng.uniform(0.85, 1), 1])
    own = fields.flat(image, (tint * rng.uniform(0.05, 0.85)) ** 2)
    light = fields.mix(image * image, own, _resized(cover, image))
    soiled = np.clip(fields.blur(cover, width * 0.04) * 9, 0, 1)
    return Covered(np.sqrt(np.maximum(light, 0)), soiled, cover * 0.7)
