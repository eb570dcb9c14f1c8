"""ROS 1 bag files."""

import bz2
import io
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import lz4.frame
from rosbags.rosbag1.reader import Header, Reader, RecordType, normalize, read_bytes, read_uint32

from degman_core.frames.bag_files import BagFile, Index, Raw, Topic

_DECOMPRESSORS = {"bz2": bz2.BZ2Decompressor, "lz4": lz4.frame.LZ4FrameDecompressor}


class Ros1File(BagFile):
    def stated_index(self) -> Index:
        with Reader(self._path) as reader:
            self.topics = {link.topic: Topic(link.msgtype, "ros1") for link in reader.connections}
            counts = Counter({name: topic.msgcount for name, topic in reader.topics.items()})
            return Index(counts, (reader.start_time, reader.end_time) if counts.total() else None)

    def _indexed(self, topic: str) -> Iterator[Raw]:
        with Reader(self._path) as reader:
            if links := [link for link in reader.connections if link.topic == topic]:
                yield from ((topic, time, raw) for _, time, raw in reader.messages(links))

    def _in_file_order(self) -> Iterator[Raw]:
        """The library reads only by the index, which a recorder writes last."""
        self.damage, names = f"{self.name} is cut short or damaged", {}
        with self._path.open("rb") as file:
            if file.readline(20) != b"#ROSBAG V2.0\n":
                raise ValueError("it is not a ROS 1 bag")
            for header, data in _records(file):
                if header.get_uint8("op") == RecordType.CONNECTION:
                    names[header["conn"]] = name = normalize(header.get_string("topic"))
                    fields = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
                    self.topics[name] = Topic(fields.get_string("type"), "ros1")
                elif header.get_uint8("op") == RecordType.MSGDATA and header["conn"] in names:
                    yield names[header["conn"]], header.get_time("time"), data


def _records(file: BinaryIO) -> Iterator[tuple[Header, bytes]]:
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        header, size = Header.read(file), read_uint32(file)
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_bytes(file, size)
        # A plain chunk's records simply follow. One that was never finished states no size.
        elif decompressor := _DECOMPRESSORS.get(header.get_string("compression")):
            try:
                data = decompressor().decompress(file.read(size or -1))
            except (OSError, RuntimeError):
                continue
            yield from _records(io.BytesIO(data))
