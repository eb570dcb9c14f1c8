"""Folders of derived files that are made once, and made again when stale or damaged."""

import importlib.metadata
import json
import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from degman_core.storage import atomic_write, cache_folder, digest

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent.parent
_MANIFEST = "manifest.json"
# Beyond this size, entries that have gone unused for that long are dropped, the oldest first.
_MOST_BYTES, _UNUSED_SECONDS = 2 << 30, 7 * 86_400


@cache
def code_identity() -> str:
    """Changes with anything that could change a graph, or the pictures that it is checked on."""
    parts = ["assets.py", "frames/letterbox.py", "degradations/*.py", "export/*.py", "models/*.py"]
    parts += [f"runtime/{name}.py" for name in ("accuracy", "boxes", "graph_cache", "spec")]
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
        with suppress(OSError):
            os.utime(folder)
        return folder
    try:
        lock = _locked(folder)
    except OSError as error:
        folder = Path(_stopgap(error.strerror).name, folder.name)
        lock = _locked(folder)
    with lock:
        if not (is_whole(folder) and usable(folder)):
            _fill(folder, make)
            prune()
    return folder


def prune() -> None:
    # Another process may be pruning too, and the cache may be read-only.
    with suppress(OSError):
        entries = [file.parent for file in cache_folder().glob(f"*/*/{_MANIFEST}")]
        total = 0
        for used, entry in sorted(((path.stat().st_mtime, path) for path in entries), reverse=True):
            total += sum(path.stat().st_size for path in _contents(entry))
            if total > _MOST_BYTES and time.time() - used > _UNUSED_SECONDS:
                shutil.rmtree(entry)


def checksums(folder: Path) -> dict[str, str]:
    """Of a whole entry's files, as they were recorded."""
    return json.loads((folder / _MANIFEST).read_bytes())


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
        return checksums(folder) == _measured(folder)
    except (OSError, ValueError):
        return False


def _fill(folder: Path, make: Callable[[Path], None]) -> None:
    (folder / _MANIFEST).unlink(missing_ok=True)
    for leftover in _contents(folder):
        leftover.unlink()
    make(folder)
    # The manifest comes last and at once: an entry without one does not count.
    manifest = json.dumps(_measured(folder))
    with atomic_write(folder / _MANIFEST) as scratch:
        scratch.write_text(manifest, "utf-8")


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.name != _MANIFEST]


def _measured(folder: Path) -> dict[str, str]:
    return {path.name: digest(path.read_bytes()) for path in _contents(folder)}
