"""Training views: a crop as some camera would deliver it, clean and degraded."""

from dataclasses import astuple, dataclass
from typing import Annotated

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import Field, field_validator

from degman_core.config import Settings
from degman_core.degradations import fields
from degman_core.degradations.catalogue import OPERATORS, Composition, compose, sample_composition
from degman_core.degradations.fields import Array, Covered
from degman_core.degradations.healthy import healthy_camera
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import STRIDE, Letterbox
from degman_core.training.images import ImagePool

# Frames smaller than the network's input are enlarged; down to this ratio that is healthy.
_LEAST_ZOOM = 0.75
_ATTEMPTS = 8
# More views for what cameras really meet, and for what is subtle or varies a lot between draws.
_ODDS = {
    **dict.fromkeys(("dirt", "raindrops", "film", "debris"), 10.0),
    "fog": 7.5,
    **dict.fromkeys(("drops", "shimmer", "overexposure", "blockage"), 3.0),
    **dict.fromkeys(("jpeg", "pixelate", "gaussian_blur", "hsv_saturation", "lab_saturation"), 2.5),
    **dict.fromkeys(("snow", "dust", "ice", "mud", "smear", "low_light", "sensor_noise"), 2.0),
    **dict.fromkeys(("rain", "veil", "glare", "shake", "speed_blur", "repeated_rows"), 1.5),
    **dict.fromkeys(("wrong_stride", "lost_slices"), 3.0),
    **dict.fromkeys(
        ("colour_diffusion", "colour_shift", "displaced_patches", "colour_blocks"), 0.4
    ),
    **dict.fromkeys(("jpeg2000", "quantisation", "sharpen", "ycbcr_noise", "contrast_boost"), 0.5),
}


_Side = Annotated[int, Field(gt=0, multiple_of=STRIDE)]
ViewSize = tuple[_Side, _Side]


class ViewRecipe(Settings, frozen=True):
    size: ViewSize = Field((320, 192), description="Width and height, multiples of 32.")
    operator_odds: dict[str, float] = Field(
        _ODDS, description="Odds of each operator, 1 if it is not listed; 0 drops it."
    )
    vehicle_operators: bool = Field(True, description="Use weather, lens and mount operators too.")
    length_odds: tuple[float, ...] = Field((7, 2.5, 0.5), description="Of one, two, ... operators.")
    least_severity: float | None = Field(
        0.7,
        ge=0,
        le=5,
        description="Severities run from this to 6; null draws ARNIQA's five levels.",
    )
    healthy_share: float = Field(0.6, ge=0, le=1, description="Views varied as sound cameras vary.")

    @field_validator("operator_odds")
    @classmethod
    def _known_operators(cls, odds: dict[str, float]) -> dict[str, float]:
        if unknown := odds.keys() - OPERATORS.keys():
            raise ValueError(f"unknown operators {sorted(unknown)}; choose from {list(OPERATORS)}")
        return odds

    def composition(self, rng: Generator) -> Composition:
        weights = {
            name: self.operator_odds.get(name, 1)
            for name, operator in OPERATORS.items()
            if operator.in_paper or self.vehicle_operators
        }
        return sample_composition(weights, self.length_odds, self.least_severity, rng)


@dataclass(frozen=True)
class Shot:
    """A healthy float image at the camera's resolution, and its way into the network."""

    image: Array
    letterbox: Letterbox

    @classmethod
    def take(cls, source: Image, recipe: ViewRecipe, rng: Generator) -> "Shot":
        width, height = recipe.size
        if rng.random() < 0.5:
            bars = int(rng.integers(min(STRIDE, height // 6)))
            width, height = (width, height - bars) if rng.random() < 0.8 else (width - bars, height)
        # Zoom is source pixels to a network pixel; oversampling is camera pixels to one.
        widest = min(source.shape[1] / width, source.shape[0] / height)
        zooms = [1, rng.uniform(_LEAST_ZOOM, max(widest, 1)), widest]
        zoom = min(widest, float(rng.choice(zooms, p=[0.35, 0.2, 0.45])))
        oversampling = min(zoom, float(rng.choice([1, rng.uniform(1, 2), 2], p=[0.4, 0.15, 0.45])))
        crop = _crop(source, int(width * zoom), int(height * zoom), rng)
        camera = (int(width * oversampling), int(height * oversampling))
        image = fields.to_float(cv2.resize(crop, camera, interpolation=cv2.INTER_AREA))
        if rng.random() < recipe.healthy_share:
            image = healthy_camera(image, oversampling, rng)
        return cls(image, Letterbox(camera, (width, height), recipe.size))

    @classmethod
    def draw(cls, pool: ImagePool, recipe: ViewRecipe, rng: Generator) -> "Shot":
        """Of an image that is large enough, if one of a few is."""
        for _ in range(_ATTEMPTS):
            source = pool.draw(rng)
            if min(np.divide(source.shape[1::-1], recipe.size)) >= _LEAST_ZOOM:
                break
        return cls.take(source, recipe, rng)

    def view(self, composition: Composition, rng: Generator) -> Image:
        """The network's input after these degradations have hit the camera."""
        return self.covered_view(composition, rng).image

    def covered_view(self, composition: Composition, rng: Generator) -> Covered:
        """That input, with masks that have a value for each of its cells."""
        image, *masks = compose(self.image, composition, rng)
        box = self.letterbox
        masks = [
            cv2.resize(
                box.pad(cv2.resize(mask, box.content), 0),
                (box.padded[0] // STRIDE, box.padded[1] // STRIDE),
                interpolation=cv2.INTER_AREA,
            )
            for mask in masks
        ]
        return Covered(box.pad(box.resize(fields.to_uint8(image))), *masks)

    def turned(self, quarters: int) -> "Shot":
        """As a camera on its side or upside down would see it."""
        sizes = (size[:: (-1) ** quarters] for size in astuple(self.letterbox))
        return Shot(np.ascontiguousarray(np.rot90(self.image, quarters)), Letterbox(*sizes))


def _crop(source: Image, width: int, height: int, rng: Generator) -> Image:
    top = rng.integers(source.shape[0] - height + 1)
    left = rng.integers(source.shape[1] - width + 1)
    crop = np.ascontiguousarray(source[top : top + height, left : left + width])
    return cv2.flip(crop, 1) if rng.random() < 0.5 else crop


def half_crop(view: Image) -> Image:
    """The paper's hard negative: the same content and degradation, at half the resolution."""
    height, width = view.shape[:2]
    centre = view[height // 4 : height * 3 // 4, width // 4 : width * 3 // 4]
    return cv2.resize(centre, (width, height))
