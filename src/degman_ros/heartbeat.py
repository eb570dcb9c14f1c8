"""`safe`, diagnostics and markers, from a thread that needs neither inference nor the executor."""

import threading
import time
from collections.abc import Callable, Mapping

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import LivelinessPolicy, QoSProfile

from degman_core.camera.gate import Verdict
from degman_core.messages.builders import (
    DIAGNOSTIC_LEVELS,
    DIAGNOSTICS_TYPE,
    MARKERS_TYPE,
    SAFE_TYPE,
)
from degman_core.results import State
from degman_ros.camera import Camera
from degman_ros.dialect import MESSAGES, message_class

_BEAT = 0.05
_REPORT = 0.2
_PROMISE = Duration(nanoseconds=200_000_000)
# Volatile, so that a late subscriber never gets an old `true`.
SAFE_QOS = QoSProfile(
    depth=1,
    deadline=_PROMISE,
    liveliness=LivelinessPolicy.MANUAL_BY_TOPIC,
    liveliness_lease_duration=_PROMISE,
)

# Why the node is not running (empty if it is), and each camera's verdict.
Assessment = tuple[str, Mapping[Camera, Verdict]]


class Heartbeat:
    def __init__(self, node: Node, assess: Callable[[], Assessment]) -> None:
        self._node, self._assess = node, assess
        self._safe = node.create_publisher(message_class(SAFE_TYPE), "~/safe", SAFE_QOS)
        self._diagnostics = node.create_publisher(
            message_class(DIAGNOSTICS_TYPE), "/diagnostics", 10
        )
        self._markers = node.create_publisher(message_class(MARKERS_TYPE), "~/markers", 1)
        self._states: list[Verdict] = []
        self._beat_at = self._reported_at = 0.0
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="degman-heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self.beat()
        self._safe.wait_for_all_acked(_PROMISE)

    def _run(self) -> None:
        while not self._stopping.wait(max(self._beat_at + _BEAT - time.monotonic(), 0)):
            self.beat()

    def beat(self, only_changes: bool = False) -> None:
        with self._lock:
            (idle_because, cameras), now = self._assess(), time.monotonic()
            overall = (
                Verdict(State.STALE, False, idle_because) if idle_because else _overall(cameras)
            )
            states = [overall, *cameras.values()]
            changed = states != self._states
            if only_changes and not changed:
                return
            self._safe.publish(MESSAGES.safe(overall.safe))
            if states[:1] != self._states[:1]:
                self._log(overall)
            self._beat_at, self._states = now, states
            if changed or now - self._reported_at >= _REPORT - _BEAT / 2:
                self._reported_at = now
                self._report(overall, cameras, changed)

    def _log(self, overall: Verdict) -> None:
        text = f"safe is {str(overall.safe).lower()}: {overall.cause or 'nominal'}"
        if self._states and self._states[0].state == overall.state:
            # Only the cause has changed, which it can do with every frame.
            self._node.get_logger().info(text, throttle_duration_sec=1.0)
        else:
            self._node.get_logger().info(text)

    def _report(self, overall: Verdict, cameras: Mapping[Camera, Verdict], changed: bool) -> None:
        name, now = self._node.get_name(), self._node.get_clock().now().nanoseconds
        header = MESSAGES.header(now)
        statuses = [camera.status(verdict) for camera, verdict in cameras.items()]
        self._diagnostics.publish(
            MESSAGES.diagnostics(
                header, [MESSAGES.status(f"{name}: gate", name, overall, {}), *statuses]
            )
        )
        for (camera, verdict), status in zip(cameras.items(), statuses, strict=True):
            # With no frames to carry the status, it must still say why.
            if verdict.state == State.STALE and (
                changed or time.monotonic() - camera.status_sent > _REPORT
            ):
                camera.publish_status(header, status)
        if self._markers.get_subscription_count():
            rows = {
                camera.name: (verdict, latest.result if (latest := camera.latest) else None)
                for camera, verdict in cameras.items()
            }
            self._markers.publish(MESSAGES.markers(MESSAGES.header(now, "degman"), rows))


def _overall(cameras: Mapping[Camera, Verdict]) -> Verdict:
    camera, worst = max(cameras.items(), key=lambda item: DIAGNOSTIC_LEVELS[item[1].state])
    safe = all(verdict.safe for verdict in cameras.values())
    return Verdict(worst.state, safe, worst.cause and f"{camera.name}: {worst.cause}")
