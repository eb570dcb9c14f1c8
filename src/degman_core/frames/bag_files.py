"""One file of a bag, as topics and raw messages. What is whole in a damaged file is kept."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import zstandard
from mcap import records
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk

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
        self.name, self._given = path.name, path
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
        with self._given.open("rb") as packed, target.open("wb") as file, suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(packed, file)
        return target


class McapFile(BagFile):
    def stated_index(self) -> Index:
        with self._path.open("rb") as file:
            summary: Any = SeekingReader(file).get_summary()
        totals, counts = summary.statistics, Counter[str]()
        for channel in summary.channels.values():
            self._note(channel, summary.schemas)
            counts[channel.topic] += totals.channel_message_counts.get(channel.id, 0)
        if counts.total() != totals.message_count:
            raise ValueError("the summary is incomplete")
        span = (totals.message_start_time, totals.message_end_time)
        return Index(counts, span if totals.message_count else None)

    def _indexed(self, topic: str) -> Iterator[Raw]:
        with self._path.open("rb") as file:
            reader = SeekingReader(file, validate_crcs=True)
            # Without chunks, the library would sort the whole file in memory.
            if not (summary := reader.get_summary()) or not summary.chunk_indexes:
                raise ValueError("there is no index")
            for _, _, message in reader.iter_messages([topic]):
                yield topic, message.log_time, message.data

    def _in_file_order(self) -> Iterator[Raw]:
        schemas, names = {}, {}
        for record in self._records():
            if isinstance(record, records.Schema):
                schemas[record.id] = record
            elif isinstance(record, records.Channel):
                names[record.id] = self._note(record, schemas)
            elif isinstance(record, records.Message) and record.channel_id in names:
                yield names[record.channel_id], record.log_time, record.data

    def _records(self) -> Iterator[Any]:
        with self._path.open("rb") as file:
            size = self._path.stat().st_size
            for record in StreamReader(file, emit_chunks=True, record_size_limit=size).records:
                try:
                    is_chunk = isinstance(record, records.Chunk)
                    yield from breakup_chunk(record, True) if is_chunk else [record]  # type: ignore[arg-type]
                except Exception:
                    self.damage = f"{self.name} has a damaged part, which was left out"

    def _note(self, channel: Any, schemas: dict[int, Any]) -> str:
        schema = schemas.get(channel.schema_id)
        self.topics[channel.topic] = Topic(schema.name if schema else "", channel.message_encoding, schema)
        return channel.topic


class SqliteFile(BagFile):
    _MESSAGES = "SELECT name, timestamp, data FROM messages CROSS JOIN topics ON topic_id = topics.id"

    def stated_index(self) -> Index:
        self._note_topics()
        totals = [
            *self._query(
                "SELECT name, count(*), min(timestamp), max(timestamp) FROM messages "
                "JOIN topics ON topic_id = topics.id GROUP BY name"
            )
        ]
        span = (min(row[2] for row in totals), max(row[3] for row in totals)) if totals else None
        return Index(Counter({name: count for name, count, *_ in totals}), span)

    def _indexed(self, topic: str) -> Iterator[Raw]:
        return self._query(f"{self._MESSAGES} WHERE name = ? ORDER BY timestamp", topic)

    def _in_file_order(self) -> Iterator[Raw]:
        self._note_topics(strict=False)
        return self._query(f"{self._MESSAGES} ORDER BY messages.id", strict=False)

    def _note_topics(self, strict: bool = True) -> None:
        rows = self._query("SELECT name, type, serialization_format FROM topics", strict=strict)
        self.topics = {name: Topic(kind, encoding) for name, kind, encoding in rows}

    @cached_property
    def _address(self) -> str:
        log = Path(f"{self._path}-wal")
        if not log.exists():
            return f"{self._path.absolute().as_uri()}?immutable=1"
        # A recorder that died left its last messages in the log, and replaying it writes.
        shutil.copyfile(log, Path(self._scratch.name, "copy-wal"))
        return shutil.copyfile(self._path, Path(self._scratch.name, "copy")).as_uri()

    def _query(self, query: str, *values: str, strict: bool = True) -> Iterator[Any]:
        with closing(sqlite3.connect(self._address, uri=True, check_same_thread=False)) as database:
            if not strict:
                self.damage = f"{self.name} is cut short or damaged"
                # This also makes SQLite read a file that is shorter than its header says.
                database.execute("PRAGMA writable_schema = ON")
            yield from database.execute(query, values)


class Ros1File(BagFile):
    def stated_index(self) -> Index:
        with self._reader() as reader:
            self.topics = {link.topic: Topic(link.msgtype, "ros1") for link in reader.connections}
            counts = Counter({name: topic.msgcount for name, topic in reader.topics.items()})
            return Index(counts, (reader.start_time, reader.end_time) if counts.total() else None)

    def _indexed(self, topic: str | None) -> Iterator[Raw]:
        with self._reader() as reader:
            if links := [link for link in reader.connections if topic in (link.topic, None)]:
                yield from ((link.topic, time, raw) for link, time, raw in reader.messages(links))

    def _in_file_order(self) -> Iterator[Raw]:
        return self._indexed(None)

    def _reader(self) -> Any:
        from rosbags.rosbag1 import Reader

        return Reader(self._path)


def open_bag_file(path: Path) -> BagFile:
    name = path.name.lower().removesuffix(".zstd")
    return {".mcap": McapFile, ".db3": SqliteFile}.get(Path(name).suffix, Ros1File)(path)
