"""Folders of derived files that are made once, and made again when stale or damaged."""

import importlib.metadata
import json
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from degman_core.storage import atomic_write, cache_folder, digest

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent.parent
_MANIFEST = "manifest.json"


@cache
def code_identity() -> str:
    """Changes with anything that could change a graph, or the pictures that it is checked on."""
    folders = ("degradations", "export", "models", "runtime")
    parts = ("assets.py", "frames/letterbox.py", *(f"{folder}/*.py" for folder in folders))
    code = sorted(path for pattern in parts for path in _PACKAGE.glob(pattern))
    return digest(
        *(importlib.metadata.version(library) for library in ("torch", "ultralytics")),
        *(path.read_bytes() for path in code),
    )


def entry_folder(kind: str, *key: object) -> Path:
    return cache_folder() / kind / digest(*map(str, key))


def ensure(
    folder: Path, make: Callable[[Path], None], usable: Callable[[Path], bool] = bool
) -> Path:
    """The entry, which `make` fills first unless it is whole and `usable`."""
    # A whole entry takes no lock, so a read-only cache works.
    if is_whole(folder) and usable(folder):
        return folder
    try:
        lock = _locked(folder)
    except OSError as error:
        folder = Path(_stopgap(error.strerror).name, folder.name)
        lock = _locked(folder)
    with lock:
        if not (is_whole(folder) and usable(folder)):
            _fill(folder, make)
    return folder


def _locked(folder: Path) -> AbstractContextManager[object]:
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock").acquire()


@cache
def _stopgap(reason: str) -> TemporaryDirectory[str]:
    logger.warning(
        "Cannot write to %s (%s), so what is missing there is built at every start. "
        "DEGMAN_CACHE moves the cache.",
        cache_folder(),
        reason,
    )
    return TemporaryDirectory(prefix="degman-")


def is_whole(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _MANIFEST).read_bytes()) == _checksums(folder))
    except (OSError, ValueError):
        return False


def _fill(folder: Path, make: Callable[[Path], None]) -> None:
    (folder / _MANIFEST).unlink(missing_ok=True)
    for leftover in _contents(folder):
        leftover.unlink()
    make(folder)
    # The manifest comes last and at once: an entry without one does not count.
    checksums = json.dumps(_checksums(folder))
    with atomic_write(folder / _MANIFEST) as scratch:
        scratch.write_text(checksums, "utf-8")


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.name != _MANIFEST]


def _checksums(folder: Path) -> dict[str, str]:
    return {path.name: digest(path.read_bytes()) for path in _contents(folder)}
