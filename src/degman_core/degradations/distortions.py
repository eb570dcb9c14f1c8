"""The 24 image-quality distortions of ARNIQA (Agnolucci et al., 2024), in seven groups.

Its mean shift and linear contrast go both ways; here each way is an operator of its own.
Each takes float32 BGR in [0, 1], an amount and a generator. `catalogue` holds their levels.
"""

import io

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import fields
from degman_core.degradations.fields import Array, Covered


def gaussian_blur(image: Array, sigma: float, rng: Generator) -> Array:
    return fields.blur(image, sigma)


def lens_blur(image: Array, radius: float, rng: Generator) -> Array:
    return fields.convolve(image, fields.disc_kernel(radius))


def motion_blur(image: Array, length: float, rng: Generator) -> Array:
    return fields.convolve(image, fields.line_kernel(length, rng.uniform(0, np.pi)))


def colour_diffusion(image: Array, amount: float, rng: Generator) -> Array:
    grey = fields.three_channels(fields.luminance(image))
    return grey + fields.blur(image - grey, 1.5 * amount) * (1 + amount / 4)


def colour_shift(image: Array, pixels: float, rng: Generator) -> Array:
    angle = rng.uniform(0, 2 * np.pi)
    offset = (round(pixels * np.sin(angle)), round(pixels * np.cos(angle)))
    grey = fields.luminance(image)
    edges = fields.blur(np.abs(grey - fields.blur(grey, 2)), 2)
    shifted = image.copy()
    shifted[..., 1] = np.roll(image[..., 1], offset, (0, 1))
    return fields.mix(image, shifted, np.clip(edges * 20, 0, 1))


def hsv_saturation(image: Array, factor: float, rng: Generator) -> Array:
    blue, green, red = cv2.split(image)
    value = fields.three_channels(np.maximum(np.maximum(blue, green), red))
    return value + (image - value) * factor


def lab_saturation(image: Array, factor: float, rng: Generator) -> Array:
    lab = cv2.cvtColor(image, cv2.COLOR_BGR2Lab)
    return cv2.cvtColor(cv2.transform(lab, np.diag([1, factor, factor])), cv2.COLOR_Lab2BGR)


def jpeg2000(image: Array, ratio: float, rng: Generator) -> Array:
    from PIL import Image  # The small install has no Pillow.

    stream = io.BytesIO()
    picture = Image.fromarray(fields.to_uint8(image))
    picture.save(stream, "JPEG2000", quality_layers=[ratio], irreversible=True, mct=1)
    return fields.to_float(np.asarray(Image.open(stream)))


def jpeg(image: Array, quality: float, rng: Generator) -> Array:
    options = [cv2.IMWRITE_JPEG_QUALITY, round(quality)]
    encoded = cv2.imencode(".jpg", fields.to_uint8(image), options)[1]
    return fields.to_float(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)))


def white_noise(image: Array, variance: float, rng: Generator) -> Array:
    return image + fields.normal(image.shape, rng) * variance**0.5


def ycbcr_noise(image: Array, variance: float, rng: Generator) -> Array:
    noisy = white_noise(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb), variance, rng)
    return cv2.cvtColor(noisy, cv2.COLOR_YCrCb2BGR)


def impulse_noise(image: Array, density: float, rng: Generator) -> Array:
    hits = rng.integers(image.size, size=int(image.size * density))
    noisy = image.copy()
    noisy.reshape(-1)[hits] = rng.integers(2, size=len(hits))
    return noisy


def multiplicative_noise(image: Array, variance: float, rng: Generator) -> Array:
    return image * (1 + fields.normal(image.shape, rng) * variance**0.5)


def brighten(image: Array, amount: float, rng: Generator) -> Array:
    return 1 - darken(1 - image, amount, rng)


def darken(image: Array, amount: float, rng: Generator) -> Array:
    return cv2.pow(image, 1 + 2 * amount)


def mean_shift(image: Array, offset: float, rng: Generator) -> Array:
    return image + offset


def mean_drop(image: Array, offset: float, rng: Generator) -> Array:
    return image - offset


def jitter(image: Array, pixels: float, rng: Generator) -> Array:
    shifts = fields.normal((2, *image.shape[:2]), rng) * (2 * pixels)
    return fields.warp(image, *shifts)


def _patches(image: Array, side: int, count: float, rng: Generator) -> Array:
    """Corners of square patches; `count` is per 224 x 224 pixels, so size does not matter."""
    height, width = image.shape[:2]
    total = round(count * height * width / 224**2) if min(height, width) > side else 0
    return (rng.random((total, 2)) * (height - side, width - side)).astype(int)


def displaced_patches(image: Array, count: float, rng: Generator) -> Array:
    side = 16
    corners = _patches(image, side, count, rng)
    origins = corners + rng.integers(-side, side + 1, corners.shape)
    origins = origins.clip(0, np.array(image.shape[:2]) - side)
    moved = image.copy()
    for (y, x), (from_y, from_x) in zip(corners, origins, strict=True):
        moved[y : y + side, x : x + side] = image[from_y : from_y + side, from_x : from_x + side]
    return moved


def pixelate(image: Array, strength: float, rng: Generator) -> Array:
    height, width = image.shape[:2]
    scale = 0.95 - strength**0.6
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    binning = cv2.INTER_AREA if rng.random() < 0.5 else cv2.INTER_NEAREST
    small = cv2.resize(image, size, interpolation=binning)
    return cv2.resize(small, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def quantisation(image: Array, levels: float, rng: Generator) -> Array:
    steps = round(levels) - 1
    return np.rint(image * steps) / steps


def colour_blocks(image: Array, count: float, rng: Generator) -> Covered:
    side = 32
    blocked, mask = image.copy(), np.zeros(image.shape[:2], np.float32)
    for y, x in _patches(image, side, count, rng):
        blocked[y : y + side, x : x + side] = rng.random(3)
        mask[y : y + side, x : x + side] = 1
    return Covered(blocked, mask, mask)


def sharpen(image: Array, amount: float, rng: Generator) -> Array:
    grey = fields.luminance(image)
    return image + fields.three_channels((grey - fields.blur(grey, 1.5)) * amount)


def linear_contrast(image: Array, amount: float, rng: Generator) -> Array:
    return (image - 0.5) * (1 + amount) + 0.5


def contrast_boost(image: Array, amount: float, rng: Generator) -> Array:
    return linear_contrast(image, amount, rng)


def nonlinear_contrast(image: Array, slope: float, rng: Generator) -> Array:
    """Flatten the mid-tones to `slope` times two while black and white keep some distance."""
    centred = 2 * image - 1
    gain = 2 * slope
    return 0.5 + 0.5 * centred * (gain + (1 - gain) * 0.3 * centred * centred)
