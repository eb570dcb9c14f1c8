"""The node's messages. The same code builds them for rclpy and, without ROS, for bags."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import cv2

from degman_core.camera.gate import Verdict
from degman_core.frames.frame import Image
from degman_core.report.annotate import STATE_COLOURS, headline
from degman_core.results import Detections, Result, State
from degman_core.watch import Scored

IMAGE_TYPE, COMPRESSED_TYPE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_TOPICS = {
    "detections": "vision_msgs/msg/Detection2DArray",
    "s_deg": "std_msgs/msg/Float32",
    "status": "diagnostic_msgs/msg/DiagnosticArray",
    "annotated": IMAGE_TYPE,
}
SAFE_TYPE = "std_msgs/msg/Bool"
DIAGNOSTICS_TYPE = CAMERA_TOPICS["status"]
MARKERS_TYPE = "visualization_msgs/msg/MarkerArray"
DIAGNOSTIC_LEVELS = {State.NOMINAL: 0, State.DEGRADED: 1, State.UNSAFE: 2, State.STALE: 3}

_CUBE, _TEXT = 1, 9
# Metres of bar for each unit of S_deg.
_BAR_SCALE = 3.0


class Dialect(Protocol):
    """How one library makes messages."""

    def make(self, type_name: str, /, **fields: Any) -> Any:
        """Fields that are left out take their defaults."""

    def octet(self, value: int) -> Any: ...

    def octets(self, data: Image) -> Any: ...


class Messages:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.make = dialect.make

    def header(self, nanoseconds: int, frame_id: str = "") -> Any:
        seconds, rest = divmod(nanoseconds, 10**9)
        stamp = self.make("builtin_interfaces/msg/Time", sec=seconds, nanosec=rest)
        return self.make("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)

    def image(self, header: Any, bgr: Image) -> Any:
        height, width = bgr.shape[:2]
        data = self._dialect.octets(bgr)
        return self.make(
            IMAGE_TYPE,
            header=header,
            height=height,
            width=width,
            encoding="bgr8",
            step=3 * width,
            data=data,
        )

    def jpeg(self, header: Any, bgr: Image, quality: int) -> Any:
        data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].ravel()
        label = "bgr8; jpeg compressed bgr8"
        return self.make(
            COMPRESSED_TYPE, header=header, format=label, data=self._dialect.octets(data)
        )

    def camera_info(self, header: Any, fields: Mapping[str, Any]) -> Any:
        return self.make(
            "sensor_msgs/msg/CameraInfo", header=header, **{**fields, "d": fields["d"].tolist()}
        )

    def safe(self, safe: bool) -> Any:
        return self.make(SAFE_TYPE, data=safe)

    def s_deg(self, result: Result) -> Any:
        return self.make(CAMERA_TOPICS["s_deg"], data=result.s_deg)

    def detections(self, header: Any, detections: Detections) -> Any:
        boxes = [
            self._detection(header, xyxy, confidence, name)
            for xyxy, confidence, _, name in detections
        ]
        return self.make(CAMERA_TOPICS["detections"], header=header, detections=boxes)

    def _detection(self, header: Any, xyxy: list[float], confidence: float, name: str) -> Any:
        left, top, right, bottom = xyxy
        centre = self.make("vision_msgs/msg/Point2D", x=(left + right) / 2, y=(top + bottom) / 2)
        pose = self.make("vision_msgs/msg/Pose2D", position=centre)
        box = self.make(
            "vision_msgs/msg/BoundingBox2D", center=pose, size_x=right - left, size_y=bottom - top
        )
        hypothesis = self.make("vision_msgs/msg/ObjectHypothesis", class_id=name, score=confidence)
        result = self.make("vision_msgs/msg/ObjectHypothesisWithPose", hypothesis=hypothesis)
        return self.make("vision_msgs/msg/Detection2D", header=header, results=[result], bbox=box)

    def status(self, name: str, hardware: str, verdict: Verdict, values: Mapping[str, Any]) -> Any:
        values = {"state": verdict.state, "safe": verdict.safe, "cause": verdict.cause, **values}
        return self.make(
            "diagnostic_msgs/msg/DiagnosticStatus",
            level=self._dialect.octet(DIAGNOSTIC_LEVELS[verdict.state]),
            name=name,
            message=verdict.cause or str(verdict.state),
            hardware_id=hardware,
            values=[
                self.make("diagnostic_msgs/msg/KeyValue", key=key, value=_text(value))
                for key, value in values.items()
            ],
        )

    def diagnostics(self, header: Any, statuses: Sequence[Any]) -> Any:
        return self.make(DIAGNOSTICS_TYPE, header=header, status=list(statuses))

    def markers(self, header: Any, cameras: Mapping[str, tuple[Verdict, Result | None]]) -> Any:
        """A row for each camera: its state in words, S_deg as a bar, the threshold as a tick."""
        markers = []
        for row, (camera, (verdict, result)) in enumerate(cameras.items()):
            colour, y = STATE_COLOURS[verdict.state], -0.8 * row
            length, tick = (
                (min(result.s_deg, 1) * _BAR_SCALE, result.threshold * _BAR_SCALE)
                if result
                else (0, 0)
            )
            text = f"{camera} {headline(verdict)}"[:80]
            shapes = [
                (_TEXT, (_BAR_SCALE / 2, y + 0.35), (0.05, 0.1, 0.16), colour, text),
                (_CUBE, (length / 2, y), (max(length, 0.01), 0.2, 0.02), colour, ""),
                (_CUBE, (tick, y), (0.02, 0.35, 0.04), (255, 255, 255), ""),
            ]
            markers += [
                self._marker(header, camera, number, *shape) for number, shape in enumerate(shapes)
            ]
        return self.make(MARKERS_TYPE, markers=markers)

    def _marker(
        self,
        header: Any,
        camera: str,
        number: int,
        kind: int,
        at: tuple[float, float],
        size: tuple[float, float, float],
        bgr: tuple[int, int, int],
        text: str,
    ) -> Any:
        position = self.make("geometry_msgs/msg/Point", x=float(at[0]), y=float(at[1]))
        upright = self.make("geometry_msgs/msg/Quaternion", w=1.0)
        return self.make(
            "visualization_msgs/msg/Marker",
            header=header,
            ns=camera,
            id=number,
            type=kind,
            pose=self.make("geometry_msgs/msg/Pose", position=position, orientation=upright),
            scale=self.make("geometry_msgs/msg/Vector3", x=size[0], y=size[1], z=size[2]),
            color=self.make(
                "std_msgs/msg/ColorRGBA", r=bgr[2] / 255, g=bgr[1] / 255, b=bgr[0] / 255, a=1.0
            ),
            # A green bar must not outlive the node.
            lifetime=self.make("builtin_interfaces/msg/Duration", sec=1),
            text=text,
        )


def frame_values(scored: Scored | None) -> dict[str, Any]:
    """The status entries that describe one frame."""
    if scored is None:
        return {}
    values: dict[str, Any] = {"level": scored.level, "error": scored.error or ""}
    if scored.result is not None:
        values |= {
            key: getattr(scored.result, key)
            for key in ("s_deg", "threshold", "regime", "retention", "enhanced")
        }
    return values


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.4f}" if isinstance(value, float) else str(value)
