"""Every operator with its group, regime and severity levels, and random compositions of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import distortions as iqa
from degman_core.degradations import fields, lens, soiling, transport, weather
from degman_core.degradations.fields import Array, Covered

MAX_SEVERITY = 6
_CLEAN_LENS = np.zeros((1, 1), np.float32)


@dataclass(frozen=True)
class Operator:
    """`amounts` holds the function's parameter at severity 0 (none) to 6 (past the usual five)."""

    function: Callable[[Array, float, Generator], Array | Covered]
    group: str
    regime: str
    amounts: tuple[float, ...]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def in_paper(self) -> bool:
        return self.function.__module__ == iqa.__name__

    def __call__(self, image: Array, severity: float, rng: Generator) -> Covered:
        """Degrade a float image. Severities between the levels are interpolated."""
        amount = float(np.interp(severity, range(MAX_SEVERITY + 1), self.amounts))
        made = self.function(image, amount, rng)
        made = made if isinstance(made, Covered) else Covered(made, _CLEAN_LENS, _CLEAN_LENS)
        return made._replace(image=np.clip(made.image, 0, 1).astype(np.float32, copy=False))


# Severities 1 to 5 are ARNIQA's published levels, but for those that do nothing or change sign.
PAPER_OPERATORS = (
    Operator(iqa.gaussian_blur, "blur", "blur", (0, 0.1, 0.5, 1, 2, 5, 9)),
    Operator(iqa.lens_blur, "blur", "blur", (0, 1, 2, 4, 6, 8, 14)),
    Operator(iqa.motion_blur, "blur", "blur", (0, 1, 2, 4, 6, 10, 35)),
    Operator(iqa.colour_diffusion, "colour", "colour", (0, 1, 3, 6, 8, 12, 14)),
    Operator(iqa.colour_shift, "colour", "colour", (0, 1, 3, 6, 8, 12, 14)),
    Operator(iqa.hsv_saturation, "colour", "colour", (1, 0.4, 0.2, 0.1, 0, -0.4, -0.6)),
    Operator(iqa.lab_saturation, "colour", "colour", (1, 1.4, 2, 3, 6, 9, 12)),
    Operator(iqa.jpeg2000, "compression", "compression", (8, 16, 32, 45, 120, 170, 250)),
    Operator(iqa.jpeg, "compression", "compression", (60, 43, 36, 24, 7, 4, 2)),
    Operator(iqa.white_noise, "noise", "noise", (0, 0.001, 0.002, 0.003, 0.005, 0.01, 0.16)),
    Operator(iqa.ycbcr_noise, "noise", "noise", (0, 0.0001, 0.0005, 0.001, 0.002, 0.003, 0.03)),
    Operator(iqa.impulse_noise, "noise", "noise", (0, 0.001, 0.005, 0.01, 0.02, 0.03, 0.35)),
    Operator(iqa.multiplicative_noise, "noise", "noise", (0, 0.001, 0.005, 0.01, 0.02, 0.05, 0.4)),
    Operator(iqa.brighten, "brightness", "glare", (0, 0.1, 0.2, 0.4, 0.7, 1.1, 2.5)),
    Operator(iqa.darken, "brightness", "dark", (0, 0.05, 0.1, 0.2, 0.4, 0.8, 2)),
    Operator(iqa.mean_shift, "brightness", "glare", (0, 0.08, 0.15, 0.22, 0.3, 0.4, 0.55)),
    Operator(iqa.mean_drop, "brightness", "dark", (0, 0.08, 0.15, 0.22, 0.3, 0.4, 0.55)),
    Operator(iqa.jitter, "spatial", "distortion", (0, 0.05, 0.1, 0.2, 0.5, 1, 1.5)),
    Operator(iqa.displaced_patches, "spatial", "distortion", (0, 20, 40, 60, 80, 100, 150)),
    Operator(iqa.pixelate, "spatial", "compression", (0, 0.01, 0.05, 0.1, 0.2, 0.5, 0.7)),
    Operator(iqa.quantisation, "spatial", "compression", (32, 20, 16, 13, 10, 7, 4)),
    Operator(iqa.colour_blocks, "spatial", "blocked", (0, 2, 4, 6, 8, 10, 20)),
    Operator(iqa.sharpen, "contrast", "distortion", (0, 1, 2, 3, 6, 12, 15)),
    Operator(iqa.linear_contrast, "contrast", "fog", (0, -0.2, -0.4, -0.6, -0.7, -0.8, -0.92)),
    Operator(iqa.contrast_boost, "contrast", "distortion", (0, 0.15, 0.3, 0.6, 1, 1.5, 2.5)),
    Operator(iqa.nonlinear_contrast, "contrast", "fog", (0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02)),
)

_EVEN = (0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.3)
_SLICES = (0.08, 0.12, 0.2, 0.3, 0.4, 0.5, 0.75)
VEHICLE_OPERATORS = (
    Operator(weather.fog, "weather", "fog", _EVEN),
    Operator(weather.veil, "weather", "fog", _EVEN),
    Operator(weather.rain, "weather", "precipitation", _EVEN),
    Operator(weather.snow, "weather", "precipitation", _EVEN),
    Operator(weather.glare, "brightness", "glare", _EVEN),
    Operator(weather.overexposure, "brightness", "glare", _EVEN),
    Operator(weather.low_light, "brightness", "dark", _EVEN),
    Operator(weather.sensor_noise, "noise", "noise", (0, 0.025, 0.05, 0.09, 0.14, 0.2, 0.4)),
    Operator(lens.drops, "lens", "precipitation", (0, 0.04, 0.1, 0.18, 0.3, 0.45, 0.6)),
    Operator(lens.ice, "lens", "precipitation", _EVEN),
    Operator(lens.mud, "lens", "blocked", (0, 0.06, 0.14, 0.25, 0.4, 0.55, 0.8)),
    Operator(lens.blockage, "lens", "blocked", (0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 1)),
    Operator(lens.smear, "lens", "blur", (0.25, 0.35, 0.45, 0.55, 0.7, 0.85, 1)),
    Operator(soiling.dirt, "lens", "blocked", (0.01, 0.04, 0.1, 0.22, 0.42, 0.72, 1)),
    Operator(soiling.debris, "lens", "blocked", (0.01, 0.025, 0.05, 0.08, 0.12, 0.2, 0.35)),
    Operator(soiling.raindrops, "lens", "precipitation", (0.01, 0.03, 0.06, 0.1, 0.16, 0.26, 0.5)),
    Operator(soiling.film, "lens", "blur", _EVEN),
    Operator(soiling.dust, "lens", "blocked", _EVEN),
    # In the lens's group, as they would move or hide its masks.
    Operator(transport.wrong_stride, "lens", "corrupt", _EVEN),
    Operator(transport.repeated_rows, "lens", "corrupt", _SLICES),
    Operator(transport.lost_slices, "lens", "corrupt", _SLICES),
    Operator(transport.flicker, "lens", "corrupt", (0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1)),
    Operator(lens.shake, "blur", "blur", (0, 4, 8, 14, 22, 32, 50)),
    Operator(lens.speed_blur, "blur", "blur", (0, 0.04, 0.09, 0.16, 0.25, 0.35, 0.5)),
    Operator(lens.shimmer, "spatial", "distortion", (0, 0.6, 1.1, 1.6, 2.2, 3, 4)),
)
OPERATORS = {operator.name: operator for operator in PAPER_OPERATORS + VEHICLE_OPERATORS}
# The order of the exported `regime_logits`: new ones go last.
REGIMES = (
    *("blocked", "blur", "colour", "compression", "dark", "distortion", "fog", "glare", "noise"),
    *("precipitation", "corrupt"),
)

Composition = list[tuple[Operator, float]]


def sample_composition(
    weights: dict[str, float],
    length_odds: Sequence[float],
    least_severity: float | None,
    rng: Generator,
) -> Composition:
    """Operators from distinct groups, in random order, each with a severity.

    `weights` gives each operator's odds and `length_odds` those of one, two, ... operators.
    Severities are uniform from `least_severity` up or, without one, ARNIQA's five levels, weighted
    towards the mild ones.
    """
    pool = {OPERATORS[name]: weight for name, weight in weights.items() if weight > 0}
    composition: Composition = []
    for _ in range(1 + _draw(length_odds, rng)):
        if not pool:
            break
        operator = list(pool)[_draw(list(pool.values()), rng)]
        pool = {other: weight for other, weight in pool.items() if other.group != operator.group}
        if least_severity is not None:
            severity = rng.uniform(least_severity, MAX_SEVERITY)
        else:
            severity = 1 + _draw(np.exp(-(np.arange(5) ** 2) / (2 * 2.5**2)).tolist(), rng)
        composition.append((operator, severity))
    return composition


def _draw(odds: Sequence[float], rng: Generator) -> int:
    return int(rng.choice(len(odds), p=np.array(odds) / sum(odds)))


def compose(image: Array, composition: Composition, rng: Generator) -> Covered:
    """Apply a composition to a float image. The masks have a quarter of its size."""
    size = (max(image.shape[1] // 4, 1), max(image.shape[0] // 4, 1))
    masks = np.zeros((2, *size[::-1]), np.float32)
    for operator, severity in composition:
        image, *added = operator(image, severity, rng)
        added = [cv2.resize(mask, size, interpolation=cv2.INTER_AREA) for mask in added]
        masks = np.maximum(masks, added)
    return Covered(image, *masks)


def degrade(bgr: Array, name: str, severity: float, rng: Generator) -> Array:
    """Apply one operator, by name, to a uint8 BGR frame."""
    return fields.to_uint8(OPERATORS[name](fields.to_float(bgr), severity, rng).image)
