"""A folder of training images, decoded once."""

import logging
import math
from itertools import compress
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from degman_core.errors import DegmanError, FrameError
from degman_core.frames.files import list_images, read_image
from degman_core.frames.frame import Image
from degman_core.storage import atomic_write, digest

logger = logging.getLogger(__name__)

# Views are cut at up to twice the network's resolution, so more pixels would go unused.
_LONG_SIDE = 1280
_SHORTEST_SIDE = 64
_SMALL = 200
_HELD_OUT, _HELD_STRETCHES = 25, 2
MAX_IMAGES = 4000
MIN_IMAGES = 10


class ImagePool:
    """Decoded images on disk, memory-mapped on demand so that worker processes share them."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    @classmethod
    def prepare(cls, folder: Path, work: Path) -> "ImagePool":
        """Decode up to `MAX_IMAGES`, spread evenly over the folder and its subfolders."""
        files = list_images(folder, recursive=True)
        picks = np.unique(np.linspace(0, len(files) - 1, MAX_IMAGES).astype(int))
        progress = tqdm(
            [files[pick] for pick in picks], "Reading images", leave=False, disable=None
        )
        paths = [path for file in progress if (path := _decoded(file, work / "images"))]
        if len(paths) < MIN_IMAGES:
            raise DegmanError(
                f"{folder} holds {len(paths)} usable images; training needs {MIN_IMAGES}"
            )
        pool = cls(paths)
        if np.median([max(pool[index].shape) for index in range(len(pool))]) < _SMALL:
            logger.warning(
                "Most images in %s are small; enlarging them teaches that blur is healthy", folder
            )
        return pool

    @property
    def identity(self) -> str:
        """Of the images and the code that makes views of them, so that no stale cache is used."""
        here = Path(__file__).parent
        code = sorted(
            [*here.parent.glob("degradations/*.py"), here / "views.py", here / "monitor/pairs.py"]
        )
        return digest(*(path.name for path in self.paths), *(path.read_bytes() for path in code))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Image:
        image: Image = np.load(self.paths[index], mmap_mode="r")
        return image

    def draw(self, rng: Generator) -> Image:
        return self[int(rng.integers(len(self)))]

    def sample(self, most: int) -> "ImagePool":
        return ImagePool(self.paths[:: math.ceil(len(self) / most)])

    def split(self) -> tuple["ImagePool", "ImagePool"]:
        """Most of the images, and a held-out few: one in 12, or more of a small folder."""
        one_in = min(max(len(self) // _HELD_OUT, 3), 12)
        # Neighbouring files may be neighbouring frames of a video, so they stay together.
        stretches = np.arange(len(self)) * (one_in * _HELD_STRETCHES) // len(self)
        held = stretches % one_in == one_in - 1
        kept, held_out = ([*compress(self.paths, chosen)] for chosen in (~held, held))
        return ImagePool(kept), ImagePool(held_out)


def _decoded(file: Path, folder: Path) -> Path | None:
    target = folder / f"{digest(file.read_bytes())}.npy"
    if target.exists():
        return target
    try:
        image = read_image(file)
    except FrameError as error:
        logger.warning("Skipping %s", error)
        return None
    if (gain := _LONG_SIDE / max(image.shape)) < 1:
        image = cv2.resize(image, None, fx=gain, fy=gain, interpolation=cv2.INTER_AREA)
    if min(image.shape[:2]) < _SHORTEST_SIDE:
        logger.warning("Skipping %s: it is too small to train on", file.name)
        return None
    with atomic_write(target) as scratch:
        np.save(scratch, image)
    return target
