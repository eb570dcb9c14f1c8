"""Image files and folders of them."""

import re
from pathlib import Path

import cv2
from natsort import natsorted, ns

from degman_core.errors import DegmanError, FrameError
from degman_core.frames.compressed import decode_pixels, to_eight_bits
from degman_core.frames.frame import Image

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jpeg", ".jpg", ".jp2", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
# Not one of several that dots join, as in a date.
_NUMBER = re.compile(r"(?<!\d)(?<!\d\.)(\d+)(?:\.(\d+))?(?!\.?\d)")


def is_image_file(path: Path) -> bool:
    # Hidden files include the "._name.jpg" stubs that macOS leaves on shared drives.
    return (
        path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and path.is_file()
    )


def list_images(folder: Path, recursive: bool = False) -> list[Path]:
    """The folder's images in natural order, so that 2.png comes before 10.png."""
    if not folder.is_dir():
        raise DegmanError(f"{folder} is not a folder")
    paths = [path for path in folder.glob("**/*" if recursive else "*") if is_image_file(path)]
    if not paths:
        raise DegmanError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    times = _are_times([digits for path in paths for _, digits in _NUMBER.findall(path.stem)])

    def key(path: Path) -> tuple[str, str]:
        # Without padding, .1 would sort before .05.
        name = _NUMBER.sub(lambda n: f"{n[1]}.{n[2] or '':0<12}", path.stem) if times else path.stem
        return str(path.parent), name + path.suffix

    return natsorted(paths, key=key, alg=ns.IGNORECASE)


def _are_times(fractions: list[str]) -> bool:
    """Rather than counters, as in take1.9.png and take1.10.png."""
    long = [digits for digits in fractions if len(digits) > 1]
    return any(digits[0] == "0" for digits in long) or all(digits[-1] != "0" for digits in long)


def read_image(path: Path, bit_depth: int = 16) -> Image:
    """Read any image file as upright uint8 BGR."""
    try:
        pixels = decode_pixels(path.read_bytes(), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        return to_eight_bits(pixels, bit_depth)
    except (OSError, FrameError) as error:
        raise FrameError(f"{path.name}: {error}") from error
