"""Finding a detector's weights by path or name."""

import logging
import tempfile
from pathlib import Path

from degman_core.errors import DegmanError, DetectorUnavailableError
from degman_core.storage import models_folder

logger = logging.getLogger(__name__)

NEEDS_A_BUNDLE = (
    "this install has no torch or Ultralytics, so the detector must be the folder that "
    "`degman build` writes on a full install"
)


def locate_detector(detector: str | Path) -> Path:
    """A path as given, else that name in the models folder, else Ultralytics' download of it."""
    path = Path(detector).expanduser()
    if path.suffix.lower() != ".pt":
        raise DegmanError(
            f"the detector must be an Ultralytics .pt file, a bundle or 'none', not '{detector}'. "
            "The monitor reads its inner layers, so degman builds its own engines from that file"
        )
    if path.is_file():
        return path
    if path.name != str(detector):
        raise DegmanError(f"the detector weights {path} do not exist")
    stored = models_folder() / path.name
    if not stored.is_file():
        _download(stored)
    return stored


def _download(target: Path) -> None:
    try:
        from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES, attempt_download_asset
    except ImportError as error:
        raise DegmanError(NEEDS_A_BUNDLE) from error

    if target.name not in GITHUB_ASSETS_NAMES:
        raise DegmanError(
            f"the detector weights {target.name} are neither in this folder nor in "
            f"{target.parent}, and Ultralytics publishes none of that name"
        )
    logger.info("Downloading %s to %s", target.name, target.parent)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Another process must never find half of it.
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            attempt_download_asset(Path(scratch, target.name), retry=0, progress=False)
            Path(scratch, target.name).replace(target)
    except OSError as error:
        cause: object = _root_cause(error)
        if cause is error and type(error) is ConnectionError:
            cause = "the server's answer was not the whole file"
        raise DetectorUnavailableError(
            f"{target.name} could not be downloaded ({cause}). Copy it to "
            f"{target.parent}, set DEGMAN_MODELS to a folder that holds it, or give its path as "
            "the detector."
        ) from error


def _root_cause(error: BaseException) -> BaseException:
    """Ultralytics says of every failure that the machine may be offline."""
    earlier = error.__cause__ or error.__context__
    return _root_cause(earlier) if earlier else error
