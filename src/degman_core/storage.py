"""Where degman keeps things, and how it writes them without leaving half a file."""

import hashlib
import itertools
import logging
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("DEGMAN_CACHE") or platformdirs.user_cache_dir("degman"))


def models_folder() -> Path:
    return Path(os.environ.get("DEGMAN_MODELS") or platformdirs.user_data_path("degman") / "models")


def digest(*parts: bytes | str) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return hashed.hexdigest()[:20]


def fingerprint(path: Path, pattern: str = "**/*") -> str:
    """Changes when a file, or any file in a folder, does. It reads none of them."""
    files = sorted(path.glob(pattern)) if path.is_dir() else [path]
    states = [(file.relative_to(path), file.stat()) for file in files if file.is_file()]
    return digest(*(os.fsencode(f"{name} {s.st_size} {s.st_mtime_ns}") for name, s in states))


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def utf8_name(path: Path) -> Iterator[str]:
    """A link to open the file by: OpenCV crashes on a name that is not valid UTF-8."""
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, f"file{path.suffix}")
        link.symlink_to(path.resolve())
        yield str(link)


def set_aside(folder: Path, names: Iterable[str]) -> None:
    """Move earlier results into a new subfolder, so that nothing is ever overwritten."""
    folder.mkdir(parents=True, exist_ok=True)
    if earlier := [folder / name for name in names if (folder / name).exists()]:
        attic = next(
            path for n in itertools.count(1) if not (path := folder / f"earlier-{n}").exists()
        )
        attic.mkdir()
        for path in earlier:
            path.rename(attic / path.name)
        logging.getLogger(__name__).info(
            "Moved the earlier %s to %s", ", ".join(path.name for path in earlier), attic
        )
