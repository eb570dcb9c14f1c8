"""The street photograph that Ultralytics ships, for the demo and the self-test."""

import importlib.metadata
from pathlib import Path

from degman_core.frames.files import read_image
from degman_core.frames.frame import Image


def street_picture() -> Image:
    path = importlib.metadata.distribution("ultralytics").locate_file("ultralytics/assets/bus.jpg")
    return read_image(Path(str(path)))
