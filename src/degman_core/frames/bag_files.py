"""One file of a bag, as topics and raw messages. What is whole in a damaged file is kept."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import zstandard

from degman_core.storage import as_text

# A topic's name, the record time in nanoseconds, and the message's bytes.
Raw = tuple[str, int, Any]


class Topic(NamedTuple):
    type_name: str
    # cdr, ros1 or protobuf; the last needs the schema.
    encoding: str
    schema: Any = None


class Index(NamedTuple):
    counts: Counter[str]
    # In nanoseconds; None without messages.
    span: tuple[int, int] | None


class BagFile:
    """Subclasses read by the file's index, and from front to back where that fails."""

    def __init__(self, path: Path) -> None:
        self.name, self._given = as_text(path.name), path
        self.topics: dict[str, Topic] = {}
        # What is wrong with the file, as far as it has been read.
        self.damage = ""

    @cached_property
    def index(self) -> Index:
        # Each storage format and codec fails in its own way.
        with suppress(Exception):
            return self.stated_index()
        counts, first, last = Counter[str](), None, 0
        for topic, time, _ in self._salvaged():
            counts[topic] += 1
            first, last = min(time, time if first is None else first), max(time, last)
        return Index(counts, None if first is None else (first, last))

    def messages(self, topic: str) -> Iterator[Raw]:
        done = -1
        try:
            for raw in self._indexed(topic):
                done = raw[1]
                yield raw
        except Exception:
            yield from (raw for raw in self._salvaged() if raw[0] == topic and raw[1] > done)

    def stated_index(self) -> Index:
        raise NotImplementedError

    def _indexed(self, topic: str) -> Iterator[Raw]:
        raise NotImplementedError

    def _in_file_order(self) -> Iterator[Raw]:
        raise NotImplementedError

    def _salvaged(self) -> Iterator[Raw]:
        try:
            yield from self._in_file_order()
        except OSError:
            raise
        except Exception as error:
            self.damage = f"{self.name} is cut short or damaged ({str(error) or 'it ends early'})"

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="degman-")

    @cached_property
    def _path(self) -> Path:
        """A compressed file is unpacked once, for as long as the bag is in use."""
        if self._given.suffix.lower() != ".zstd":
            return self._given
        target = Path(self._scratch.name, "unpacked")
        # What comes out of a cut file shows the cut itself.
        with (
            self._given.open("rb") as packed,
            target.open("wb") as file,
            suppress(zstandard.ZstdError),
        ):
            zstandard.ZstdDecompressor().copy_stream(packed, file)
        return target
