"""The node's messages. The same code builds them for rclpy and, without ROS, for bags."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import cv2

from degman_core.camera.gate import Verdict
from degman_core.camera.record import frame_values, gate_values
from degman_core.camera.scoring import Scored
from degman_core.frames.frame import Image
from degman_core.frames.topics import COMPRESSED_TYPE, IMAGE_TYPE
from degman_core.report.annotate import STATE_COLOURS, annotate, headline
from degman_core.results import Detections, Result, State

BOOL_TYPE = "std_msgs/msg/Bool"
DIAGNOSTICS_TYPE = "diagnostic_msgs/msg/DiagnosticArray"
MARKERS_TYPE = "visualization_msgs/msg/MarkerArray"
# What is published for each frame of a camera.
CAMERA_TOPICS = {
    "detections": "vision_msgs/msg/Detection2DArray",
    "rois": "tier4_perception_msgs/msg/DetectedObjectsWithFeature",
    "s_deg": "std_msgs/msg/Float32",
    "soiling": IMAGE_TYPE,
    "needs_cleaning": BOOL_TYPE,
    "status": DIAGNOSTICS_TYPE,
    "annotated": IMAGE_TYPE,
}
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

    def image(self, header: Any, pixels: Image) -> Any:
        """BGR or grey."""
        height, width = pixels.shape[:2]
        return self.make(
            IMAGE_TYPE,
            header=header,
            height=height,
            width=width,
            encoding="bgr8" if pixels.ndim == 3 else "mono8",
            step=pixels.size // height,
            data=self._dialect.octets(pixels),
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

    def flag(self, value: bool) -> Any:
        return self.make(BOOL_TYPE, data=value)

    def for_frame(
        self,
        header: Any,
        scored: Scored,
        verdict: Verdict,
        status: Callable[[], Any],
        labels: Sequence[int] | None,
        wanted: Callable[[str], object],
    ) -> Iterator[tuple[str, Any]]:
        """The frame's message on each of `CAMERA_TOPICS` that is wanted, the most urgent first."""
        if (result := scored.result) is not None:
            if result.detected and wanted("detections"):
                yield "detections", self.detections(header, result.detections)
            if result.detected and labels and wanted("rois"):
                yield "rois", self.rois(header, result.detections, labels)
            if wanted("s_deg"):
                yield "s_deg", self.make(CAMERA_TOPICS["s_deg"], data=result.s_deg)
            if result.soiling is not None and wanted("soiling"):
                yield "soiling", self.image(header, cv2.convertScaleAbs(result.soiling, alpha=255))
        if wanted("needs_cleaning"):
            yield "needs_cleaning", self.flag(scored.needs_cleaning)
        if wanted("status"):
            yield "status", self.diagnostics(header, [status()])
        if wanted("annotated"):
            yield "annotated", self.image(header, annotate(scored, verdict))

    def detections(self, header: Any, detections: Detections) -> Any:
        pairs = zip(detections, detections.identities(), strict=True)
        boxes = [
            self._detection(header, xyxy, confidence, name, "" if track is None else str(track))
            for (xyxy, confidence, _, name), track in pairs
        ]
        return self.make(CAMERA_TOPICS["detections"], header=header, detections=boxes)

    def _detection(
        self, header: Any, xyxy: list[float], confidence: float, name: str, track: str
    ) -> Any:
        left, top, right, bottom = xyxy
        centre = self.make("vision_msgs/msg/Point2D", x=(left + right) / 2, y=(top + bottom) / 2)
        pose = self.make("vision_msgs/msg/Pose2D", position=centre)
        box = self.make(
            "vision_msgs/msg/BoundingBox2D", center=pose, size_x=right - left, size_y=bottom - top
        )
        hypothesis = self.make("vision_msgs/msg/ObjectHypothesis", class_id=name, score=confidence)
        result = self.make("vision_msgs/msg/ObjectHypothesisWithPose", hypothesis=hypothesis)
        return self.make(
            "vision_msgs/msg/Detection2D", header=header, results=[result], bbox=box, id=track
        )

    def rois(self, header: Any, detections: Detections, labels: Sequence[int]) -> Any:
        objects = [
            self._roi(xyxy, confidence, labels[class_id])
            for xyxy, confidence, class_id, _ in detections
        ]
        return self.make(CAMERA_TOPICS["rois"], header=header, feature_objects=objects)

    def _roi(self, xyxy: list[float], confidence: float, label: int) -> Any:
        left, top, right, bottom = (max(round(side), 0) for side in xyxy)
        roi = self.make(
            "sensor_msgs/msg/RegionOfInterest",
            x_offset=left,
            y_offset=top,
            width=right - left,
            height=bottom - top,
        )
        # The label's probability is given that the object exists.
        kind = self.make(
            "autoware_perception_msgs/msg/ObjectClassification", label=label, probability=1.0
        )
        found = self.make(
            "autoware_perception_msgs/msg/DetectedObject",
            existence_probability=confidence,
            classification=[kind],
        )
        return self.make(
            "tier4_perception_msgs/msg/DetectedObjectWithFeature",
            object=found,
            feature=self.make("tier4_perception_msgs/msg/Feature", roi=roi),
        )

    def status(
        self,
        name: str,
        hardware: str,
        verdict: Verdict,
        scored: Scored | None = None,
        **more: Any,
    ) -> Any:
        values: dict[str, Any] = {**gate_values(verdict)}
        if scored is not None:
            known = {key: value for key, value in frame_values(scored).items() if value is not None}
            values |= {"error": "", **known, "needs_cleaning": scored.needs_cleaning}
        return self.make(
            "diagnostic_msgs/msg/DiagnosticStatus",
            level=self._dialect.octet(DIAGNOSTIC_LEVELS[verdict.state]),
            name=name,
            message=verdict.cause or str(verdict.state),
            hardware_id=hardware,
            values=[
                self.make("diagnostic_msgs/msg/KeyValue", key=key, value=_text(value))
                for key, value in (values | more).items()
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


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.4f}" if isinstance(value, float) else str(value)
