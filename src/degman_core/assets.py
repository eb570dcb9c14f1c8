"""The photographs that Ultralytics ships, for the demo and the self-test."""

import importlib.metadata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from degman_core.errors import DegmanError
from degman_core.frames.files import read_image
from degman_core.frames.frame import Frame, Image
from degman_core.frames.source import Source

_CLIP_RATE, _CLIP_FRAMES, _CLIP_SIZE = 10.0, 170, (720, 540)


def street_picture() -> Image:
    return read_image(photograph("bus.jpg"))


def stadium_picture() -> Image:
    return read_image(photograph("zidane.jpg"))


def street_clip() -> Source:
    """A slow pan over the street picture."""
    return Source(_pan, _CLIP_FRAMES, _CLIP_RATE)


def _pan() -> Iterator[Frame]:
    picture, (width, height) = street_picture(), _CLIP_SIZE
    spare = picture.shape[1] - width
    for index in range(_CLIP_FRAMES):
        turn = 2 * np.pi * index / 57
        left, top = round(spare / 2 * (1 + np.sin(turn))), round(330 + 40 * np.cos(turn))
        yield Frame(index / _CLIP_RATE, picture[top : top + height, left : left + width].copy())


def photograph(name: str) -> Path:
    try:
        library = importlib.metadata.distribution("ultralytics")
    except importlib.metadata.PackageNotFoundError as error:
        raise DegmanError("the sample pictures come with Ultralytics, which is absent") from error
    return Path(str(library.locate_file(f"ultralytics/assets/{name}")))
