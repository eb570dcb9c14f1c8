"""Where degman keeps things, and how it writes them without leaving half a file."""

import hashlib
import itertools
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from degman_core.errors import DegmanError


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
    """Yield a scratch file or folder that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.unlink(missing_ok=True)


def as_text(text: str) -> str:
    """A file's name need not be valid UTF-8, and most libraries take nothing else."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def claim(folder: Path) -> AbstractContextManager[object]:
    """Keeps other commands out of this output folder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise DegmanError(f"another degman is writing to {folder}; choose another --out") from error


def replace_keeping(path: Path, write: Callable[[Path], object]) -> None:
    """Write a file, and keep the earlier one aside. The path holds one of them at all times."""
    with atomic_write(path) as scratch:
        write(scratch)
        if path.exists():
            shutil.copy2(path, _new_attic(path.parent, [path]))


def _new_attic(folder: Path, earlier: list[Path]) -> Path:
    attic = next(path for n in itertools.count(1) if not (path := folder / f"earlier-{n}").exists())
    attic.mkdir()
    logging.getLogger(__name__).info(
        "Moved the earlier %s to %s", ", ".join(path.name for path in earlier), attic
    )
    return attic


def set_aside(folder: Path, names: Iterable[str]) -> None:
    """Move earlier results into a new subfolder, so that nothing is ever overwritten."""
    folder.mkdir(parents=True, exist_ok=True)
    if earlier := [folder / name for name in names if (folder / name).exists()]:
        attic = _new_attic(folder, earlier)
        for path in earlier:
            path.rename(attic / path.name)
