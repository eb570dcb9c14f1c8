"""Writing MCAP bags without ROS."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from degman_core.camera.gate import Verdict
from degman_core.frames.frame import Image
from degman_core.messages.builders import Messages, frame_values
from degman_core.report.annotate import annotate
from degman_core.results import State
from degman_core.watch import Scored

# The wire format of vision_msgs 4, which rosbags does not know.
VISION_MSGS = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "Point2D position\nfloat64 theta",
    "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": (
        "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose"
    ),
    "Detection2D": (
        "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox2D bbox\nstring id"
    ),
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
}


class BagDialect:
    """rosbags' messages need every field, so this supplies ROS's defaults."""

    def __init__(self) -> None:
        self.types = get_typestore(Stores.ROS2_JAZZY)
        for name, fields in VISION_MSGS.items():
            self.types.register(get_types_from_msg(fields, f"vision_msgs/msg/{name}"))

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


class ResultBag(BagWriter):
    """What the node would have published for the camera "camera", once for each frame."""

    def __init__(self, path: Path, has_detector: bool, annotated: bool, timeout: float) -> None:
        super().__init__(path)
        self._has_detector, self._annotated = has_detector, annotated
        self._timeout, self._safe_until = round(timeout * 1e9), math.inf

    def write(self, scored: Scored, verdict: Verdict) -> None:
        messages, result, now = self.messages, scored.result, round(scored.frame.stamp * 1e9)
        # The node would not have waited for the next frame to report a gap.
        if now > self._safe_until and not verdict.safe:
            self._write_gate(int(self._safe_until), Verdict(State.STALE, False, "no frames"), None)
        self._safe_until = now + self._timeout if verdict.safe else math.inf
        header = messages.header(*(scored.frame.header or (now, "camera")))
        topics = {"status": messages.diagnostics(header, [self._write_gate(now, verdict, scored)])}
        if result is not None:
            topics["s_deg"] = messages.s_deg(result)
            if self._has_detector:
                topics["detections"] = messages.detections(header, result.detections)
        if self._annotated:
            topics["annotated"] = messages.image(header, annotate(scored, verdict))
        for topic, message in topics.items():
            self.add(f"/degman/camera/{topic}", now, message)

    def _write_gate(self, now: int, verdict: Verdict, scored: Scored | None) -> Any:
        """Returns the camera's status."""
        messages, rows = self.messages, {"camera": (verdict, scored.result if scored else None)}
        status = messages.status("degman: camera", "camera", verdict, frame_values(scored))
        statuses = [messages.status("degman: gate", "degman", verdict, {}), status]
        self.add("/degman/safe", now, messages.safe(verdict.safe))
        self.add("/diagnostics", now, messages.diagnostics(messages.header(now), statuses))
        self.add("/degman/markers", now, messages.markers(messages.header(now, "degman"), rows))
        return status
