"""The `imagecorruptions` benchmark (Michaelis et al., 2019). Never used in training."""

import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from joblib import Memory

from degman_core.errors import DegmanError
from degman_core.frames.frame import Image

SEVERITIES = (1, 2, 3, 4, 5)
_SHORTEST_SIDE = 32

# The 19 corruptions, each with the regime that should name it.
EXPECTED_REGIME = {
    "gaussian_noise": "noise",
    "shot_noise": "noise",
    "impulse_noise": "noise",
    "defocus_blur": "blur",
    "glass_blur": "blur",
    "motion_blur": "blur",
    "zoom_blur": "blur",
    "snow": "precipitation",
    "frost": "precipitation",
    "fog": "fog",
    "brightness": "glare",
    "contrast": "fog",
    "elastic_transform": "distortion",
    "pixelate": "compression",
    "jpeg_compression": "compression",
    "speckle_noise": "noise",
    "gaussian_blur": "blur",
    "spatter": "precipitation",
    "saturate": "colour",
}
CORRUPTIONS = tuple(EXPECTED_REGIME)

Corrupter = Callable[[Image, str, int], Image]


def expected_regime(corruption: str, severity: int) -> str:
    # Spatter is water up to severity 3 and mud above.
    return "blocked" if corruption == "spatter" and severity > 3 else EXPECTED_REGIME[corruption]


def round_robin(index: int, rounds: int) -> Iterator[str]:
    """The corruptions of the image at `index`: one a round, the same at every severity."""
    for turn in range(min(rounds, len(CORRUPTIONS))):
        yield CORRUPTIONS[(index + turn) % len(CORRUPTIONS)]


def corrupter(cache: Path | None) -> Corrupter:
    """The benchmark is slow, so its output can be kept in a folder between runs."""
    cached = Memory(cache, verbose=0).cache(_corrupt)

    def corrupt(bgr: Image, name: str, severity: int) -> Image:
        if min(bgr.shape[:2]) < _SHORTEST_SIDE:
            raise DegmanError(
                f"the benchmark needs images of at least {_SHORTEST_SIDE} pixels a side"
            )
        return cached(bgr, name, severity)

    return corrupt


def _corrupt(bgr: Image, name: str, severity: int) -> Image:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import imagecorruptions

        # Two corruptions take a seed; the rest draw from NumPy's global generator.
        seed = zlib.crc32(bgr.tobytes()) ^ severity
        np.random.seed(seed)  # noqa: NPY002
        options = {"seed": seed} if name in {"impulse_noise", "glass_blur"} else {}
        rgb = imagecorruptions.corrupt(bgr[..., ::-1].copy(), severity, name, **options)
    return np.ascontiguousarray(rgb[..., ::-1])
