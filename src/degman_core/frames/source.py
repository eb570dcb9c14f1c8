"""A stream of frames, and the sources that are plain files."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from degman_core.errors import FrameError
from degman_core.frames.files import read_image
from degman_core.frames.frame import Frame, Image
from degman_core.storage import as_text

# FFmpeg would also take text files, and playlists that name other hosts.
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts"}
    | {".m2ts", ".webm", ".wmv", ".264", ".h264", ".265", ".h265", ".hevc", ".mjpeg", ".mjpg"}
)
_FRAMES_AHEAD = 2


@dataclass(frozen=True)
class Source:
    """Frames are read one at a time, anew on each iteration."""

    read: Callable[[], Iterator[Frame]]
    # As the container states it, which for a video can be a little off.
    count: int | None
    rate: float
    # The fields of a CameraInfo message, where the source has them.
    camera_info: dict[str, Any] | None = None
    # When a bag began and ended, which its camera need not have lasted for.
    span: tuple[float, float] | None = None
    # What is wrong with its files, as far as they have been read; empty if nothing is.
    damage: Callable[[], str] = str

    def __iter__(self) -> Iterator[Frame]:
        return self.read()

    def images(self) -> Iterator[Image]:
        """The frames that could be decoded."""
        return (frame.image for frame in self if frame.image is not None)


def read_ahead(frames: Iterable[Frame]) -> Generator[Frame, None, None]:
    """The same frames, decoded on another thread while the caller works on earlier ones."""
    iterator = (frame for frame in frames)
    with ThreadPoolExecutor(1, "degman-read") as reader:
        coming = deque(reader.submit(next, iterator, None) for _ in range(_FRAMES_AHEAD))
        try:
            while (frame := coming.popleft().result()) is not None:
                coming.append(reader.submit(next, iterator, None))
                yield frame
        finally:
            # A bag's reader must be closed by the thread that opened it.
            reader.submit(iterator.close)


def attempt(stamp: float, decode: Callable[[], Image], name: str | None = None) -> Frame:
    try:
        return Frame(stamp, decode(), name=name)
    except FrameError as error:
        return Frame(stamp, error=as_text(str(error)), name=name)


def mean_rate(count: int, seconds: float, default: float) -> float:
    return (count - 1) / seconds if count > 1 and seconds > 0 else default


def file_source(
    paths: Sequence[Path], stamps: Sequence[float], rate: float, bit_depth: int
) -> Source:
    def read() -> Iterator[Frame]:
        for path, stamp in zip(paths, stamps, strict=True):
            yield attempt(stamp, partial(read_image, path, bit_depth), as_text(path.name))

    return Source(read, len(paths), rate)
