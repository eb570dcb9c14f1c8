"""MCAP files."""

import io
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import lz4.frame
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk

from degman_core.frames.bag_files import BagFile, Index, Raw, Topic

# A record's opcode and length.
_PREFIX = 9
_LARGEST_CHUNK = 2**30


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
            size, done = self._path.stat().st_size, 0
            try:
                for record in StreamReader(file, emit_chunks=True, record_size_limit=size).records:
                    done = file.tell()
                    yield from (
                        self._inside(record) if isinstance(record, records.Chunk) else [record]
                    )
            except McapError:
                file.seek(done)
                yield from _left_of_chunk(file)
                raise

    def _inside(self, chunk: records.Chunk) -> list[Any]:
        try:
            return breakup_chunk(chunk, validate_crc=True)
        except Exception:
            self.damage = f"{self.name} has a damaged part, which was left out"
            return []

    def _note(self, channel: Any, schemas: dict[int, Any]) -> str:
        schema = schemas.get(channel.schema_id)
        self.topics[channel.topic] = Topic(
            schema.name if schema else "", channel.message_encoding, schema
        )
        return channel.topic


def _left_of_chunk(file: IO[bytes]) -> Iterator[Any]:
    """The whole records in a chunk that was cut off, if one starts here."""
    if file.read(_PREFIX)[:1] != bytes([Opcode.CHUNK]):
        return
    chunk = records.Chunk.read(ReadDataStream(io.BytesIO(file.read(_LARGEST_CHUNK))))
    data = chunk.data
    if chunk.compression == "zstd":
        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
    elif chunk.compression == "lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(data)
    yield from StreamReader(io.BytesIO(data), skip_magic=True).records
