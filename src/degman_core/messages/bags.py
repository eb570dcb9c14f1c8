"""Writing MCAP bags without ROS."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored
from degman_core.frames.frame import Frame, Image
from degman_core.messages.builders import Messages
from degman_core.messages.definitions import DEFINITIONS
from degman_core.results import Fault, Problem
from degman_core.storage import atomic_write

_JPEG_QUALITY = 95
_GAP = Verdict.stale(Problem(Fault.NO_FRAMES, "no frames"))


class BagDialect:
    """rosbags' messages need every field, so this supplies ROS's defaults."""

    def __init__(self) -> None:
        self.types = get_typestore(Stores.ROS2_JAZZY)
        for package, messages in DEFINITIONS.items():
            for name, fields in messages.items():
                self.types.register(get_types_from_msg(fields, f"{package}/msg/{name}"))

    def make(self, type_name: str, /, **fields: Any) -> Any:
        if type_name == "geometry_msgs/msg/Quaternion":
            fields.setdefault("w", 1.0)
        values = {
            name: self._field(kind, fields.get(name))
            for name, kind in self.types.fielddefs[type_name][1]
        }
        return self.types.types[type_name](**values)

    def _field(self, kind: Any, value: Any) -> Any:
        node, detail = kind
        if node == Nodetype.NAME:
            return self.make(detail) if value is None else value
        if node == Nodetype.BASE:
            return {"string": "", "bool": False}.get(detail[0], 0) if value is None else value
        (element_node, element), length = detail
        if element_node != Nodetype.BASE:
            return value or []
        return np.asarray(np.zeros(length) if value is None else value, element[0])

    def octet(self, value: int) -> int:
        return value

    def octets(self, data: Image) -> Image:
        return data.reshape(-1)


class BagWriter:
    """Creates the folder `path`, which must not exist."""

    def __init__(self, path: Path) -> None:
        self._dialect = BagDialect()
        self.messages = Messages(self._dialect)
        # Humble cannot read version 9's metadata.
        self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._connections: dict[str, Any] = {}

    def add(self, topic: str, nanoseconds: int, message: Any) -> None:
        types, type_name = self._dialect.types, message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, type_name, typestore=types
            )
        self._writer.write(
            self._connections[topic], nanoseconds, types.serialize_cdr(message, type_name)
        )

    def close(self) -> None:
        self._writer.close()

    def add_frame(
        self, camera: str, frame: Frame, jpeg: bool = False, info: Mapping[str, Any] | None = None
    ) -> None:
        """As a driver publishes it, with the sensor's own stamp. It must hold a picture."""
        assert frame.image is not None
        messages, now = self.messages, round(frame.stamp * 1e9)
        header = messages.header(frame.header[0] if frame.header else now, camera)
        if jpeg:
            message = messages.jpeg(header, frame.image, _JPEG_QUALITY)
            self.add(f"/{camera}/image_raw/compressed", now, message)
        else:
            self.add(f"/{camera}/image_raw", now, messages.image(header, frame.image))
        if info is not None:
            self.add(f"/{camera}/camera_info", now, messages.camera_info(header, info))


@contextmanager
def atomic_bag(path: Path) -> Iterator[BagWriter]:
    """The bag appears at `path` whole if the block succeeds, and else not at all."""
    with atomic_write(path) as scratch:
        # A bag's files take their names from its folder.
        with closing(BagWriter(written := scratch / path.name)) as bag:
            yield bag
        for file in written.iterdir():
            file.rename(scratch / file.name)
        written.rmdir()


class ResultBag(BagWriter):
    """What the node would have published for the camera "camera", once for each frame."""

    def __init__(
        self, path: Path, timeout: float, annotated: bool, labels: Sequence[int] | None = None
    ) -> None:
        """With `labels`, from `autoware_labels`, it holds Autoware's message too."""
        super().__init__(path)
        self._annotated, self._labels = annotated, labels
        self._timeout, self._safe_until = round(timeout * 1e9), math.inf

    def write(self, scored: Scored, verdict: Verdict) -> None:
        now = round(scored.frame.stamp * 1e9)
        # The node would not have waited for the next frame to report a gap.
        if now > self._safe_until and not verdict.safe:
            self._write_gate(int(self._safe_until), _GAP, None)
        self._safe_until = now + self._timeout if verdict.safe else math.inf
        header = self.messages.header(*(scored.frame.header or (now, "camera")))
        status = self._write_gate(now, verdict, scored)
        for topic, message in self.messages.for_frame(
            header, scored, verdict, lambda: status, self._labels, self._wants
        ):
            self.add(f"/degman/camera/{topic}", now, message)

    def _wants(self, topic: str) -> bool:
        return self._annotated or topic != "annotated"

    def _write_gate(self, now: int, verdict: Verdict, scored: Scored | None) -> Any:
        """Returns the camera's status."""
        messages, rows = self.messages, {"camera": (verdict, scored.result if scored else None)}
        status = messages.status("degman: camera", "camera", verdict, scored)
        statuses = [messages.status("degman: gate", "degman", verdict), status]
        for topic in ("/degman/safe", "/degman/camera/safe"):
            self.add(topic, now, messages.flag(verdict.safe))
        self.add("/diagnostics", now, messages.diagnostics(messages.header(now), statuses))
        self.add("/degman/markers", now, messages.markers(messages.header(now, "degman"), rows))
        return status
