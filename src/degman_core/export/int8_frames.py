"""The user's frames, with degraded copies, for calibrating and checking an INT8 graph."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from degman_core.config import SourceSettings
from degman_core.degradations import degrade
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.frames.opening import list_cameras

_LEAST_FRAMES, _MOST_FRAMES = 8, 64
# Frames are spread over no more than this many from each camera.
_MOST_READ = 3000
_HELD_OUT_EVERY = 10
# What white becomes when 14 bits are read as 16.
_DARKEST = 64
# Degraded frames must stay within the calibrated ranges too.
_OPERATORS = ("fog", "sensor_noise", "lens_blur", "low_light", "rain", "jpeg", "glare", "snow")


def calibration_pictures(data: Path, long_side: int) -> list[Image]:
    frames = _sample(data, long_side)
    del frames[::_HELD_OUT_EVERY]
    return [*_with_degraded_copies(frames)]


def held_out_pictures(data: Path, long_side: int) -> list[Image]:
    return [*_with_degraded_copies(_sample(data, long_side)[::_HELD_OUT_EVERY])]


def _sample(data: Path, long_side: int) -> list[Image]:
    frames = []
    topics = list_cameras(data, SourceSettings())
    for open_camera in topics.values():
        images = islice(open_camera(SourceSettings()).images(), _MOST_READ)
        frames += _spread(images, max(_MOST_FRAMES // len(topics), 2), long_side)
    if len(frames) < _LEAST_FRAMES:
        raise DegmanError(
            f"int8_data {data} gives {len(frames)} frames; at least {_LEAST_FRAMES} are needed"
        )
    if max(frame.max() for frame in frames) <= _DARKEST:
        raise DegmanError(
            f"int8_data {data} is nearly black. If its sensor fills only part of 16 bits, "
            "give the bag that `degman convert --bit-depth` makes of it"
        )
    return frames


def _spread(images: Iterable[Image], most: int, long_side: int) -> list[Image]:
    """Evenly spaced frames of a stream whose length is not known."""
    kept: list[Image] = []
    step = 1
    for index, image in enumerate(images):
        if index % step == 0:
            kept.append(Letterbox.fit(image.shape[1::-1], long_side).resize(image))
        if len(kept) > most:
            kept, step = kept[::2], 2 * step
    return kept


def _with_degraded_copies(frames: list[Image]) -> Iterator[Image]:
    rng = np.random.default_rng(0)
    for index, frame in enumerate(frames):
        yield frame
        yield degrade(frame, _OPERATORS[index % len(_OPERATORS)], rng.uniform(1, 5), rng)
