"""One camera inside the node: its newest frame, its gate and its topics."""

import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node

from degman_core.camera.gate import NO_FRAME_FOR, Gate, Verdict
from degman_core.camera.stream import LagTracker, RepeatDetector
from degman_core.frames import decode_image
from degman_core.frames.decode import message_bytes
from degman_core.frames.source import attempt
from degman_core.messages.builders import CAMERA_TOPICS, frame_values
from degman_core.perception.calibration import Calibration
from degman_core.perception.pipeline import Pipeline
from degman_core.report.annotate import annotate
from degman_core.results import State
from degman_core.watch import Scored, Staged, stage
from degman_ros.dialect import MESSAGES, message_class
from degman_ros.live_calibration import LiveCalibration
from degman_ros.parameters import CameraSettings, NodeSettings
from degman_ros.subscription import ImageSubscription

_STATISTICS_SECONDS = 3.0
# Stamps this close to the clock are a live camera's, not a recording's.
_LIVE_SECONDS = 60.0


class Arrival(NamedTuple):
    header: Any
    staged: Callable[[], Staged]
    time: float
    # The one that was in force: a deactivation replaces it.
    gate: Gate
    repeated: bool
    # Why the frame is too old to trust, if it is.
    lateness: str | None


class Camera:
    """The executor delivers frames, the worker scores them, the heartbeat asks for verdicts."""

    def __init__(
        self,
        node: Node,
        name: str,
        own: CameraSettings,
        settings: NodeSettings,
        pipeline: Pipeline,
        wake: Callable[[], None],
    ) -> None:
        self.name, self._node, self._own, self._wake = name, node, own, wake
        self._pipeline = pipeline.for_camera()
        if own.calibration:
            self._pipeline.calibration = Calibration.load(own.calibration)
        self._lock = threading.Lock()
        # So that one camera's frame is decoded while another's is in the engine.
        self._decoder = ThreadPoolExecutor(1, f"degman-{name}")
        self._subscription: ImageSubscription | None = None
        self._gate = Gate()
        self.apply(settings)
        self.stop()
        self._publishers = {
            topic: node.create_publisher(
                message_class(kind), f"~/{name}/{topic}", 1 if topic == "annotated" else 10
            )
            for topic, kind in CAMERA_TOPICS.items()
        }
        self.calibration_service = LiveCalibration(
            node, name, self._pipeline, lambda: self._settings
        )

    def apply(self, settings: NodeSettings) -> None:
        self._settings = self._gate.settings = self._pipeline.settings = settings

    def start(self) -> None:
        self.stop()
        topic = self._own.image or f"/{self.name}/image_raw"
        self._subscription = ImageSubscription(
            self._node, topic, self._own.reliability, self._receive
        )

    def stop(self) -> None:
        if self._subscription is not None:
            self._subscription.close()
        with self._lock:
            self._subscription = None
            self._gate, self._repeats = Gate(self._settings), RepeatDetector()
            # One for the steady clock and one for simulated time.
            self._lags = {False: LagTracker(), True: LagTracker()}
            self._live = False
            self._pending: Arrival | None = None
            self.latest: Scored | None = None
            self._arrivals: deque[float] = deque()
            self._latencies: deque[float] = deque(maxlen=100)
            self._received = self._dropped = 0
            self._stamp_lag: float | str = ""
            self.status_sent = self._last_arrival = -float("inf")

    def destroy(self) -> None:
        self.stop()
        self._decoder.shutdown(wait=False, cancel_futures=True)
        self.calibration_service.destroy()
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def poll(self) -> None:
        if self._subscription is not None:
            self._subscription.refresh()
        self.calibration_service.poll()

    def _receive(self, message: Any) -> None:
        now = time.monotonic()
        staged = partial(self._stage, message, now)
        arrival = Arrival(
            message.header,
            # Under overload most frames are dropped, so those wait to be decoded until taken.
            staged if self._pending else self._decoder.submit(staged).result,
            now,
            self._gate,
            self._repeats.is_repeat(message_bytes(message)),
            self._lateness(message, now),
        )
        with self._lock:
            self._received += 1
            self._dropped += self._pending is not None
            self._pending, self._last_arrival = arrival, now
            self._arrivals.append(now)
        self._wake()

    def _stage(self, message: Any, now: float) -> Staged:
        decode = partial(decode_image, message, self._own.bit_depth, self._own.encoding)
        return stage(self._pipeline, attempt(now, decode))

    def _lateness(self, message: Any, now: float) -> str | None:
        stamp = message.header.stamp.sec + message.header.stamp.nanosec / 1e9
        clock = self._node.get_clock()
        ros_now, limits = clock.now().nanoseconds / 1e9, self._settings
        self._stamp_lag = ros_now - stamp if stamp and ros_now else ""
        # A simulation may run at any speed, so there its own clock is the measure.
        simulated = bool(clock.ros_time_is_active and ros_now)
        self._live = self._live or (
            not clock.ros_time_is_active and abs(ros_now - stamp) < _LIVE_SECONDS
        )
        extra = self._lags[simulated].extra_lag(ros_now if simulated else now, stamp, self._live)
        if limits.max_age and not abs(ros_now - stamp) <= limits.max_age:
            return f"frames are late: their stamps are over {limits.max_age:g} s from the clock"
        if extra > limits.max_extra_lag:
            return f"frames are late: their lag grew by over {limits.max_extra_lag:g} s"
        return None

    def take_newest(self) -> Arrival | None:
        with self._lock:
            arrival, self._pending = self._pending, None
        return arrival

    def deliver(self, arrival: Arrival, scored: Scored) -> None:
        header, gate = arrival.header, arrival.gate
        if gate is not self._gate:
            return
        if scored.result is not None:
            if self._pipeline.has_detector:
                self._publishers["detections"].publish(
                    MESSAGES.detections(header, scored.result.detections)
                )
            self._publishers["s_deg"].publish(MESSAGES.s_deg(scored.result))
            if not arrival.repeated:
                self.calibration_service.offer(scored)
        with self._lock:
            self.latest = scored = replace(scored, error=scored.error or arrival.lateness)
            self._latencies.append(time.monotonic() - arrival.time)
            # Counted at its arrival, so that a slow result does not pass for a fresh one.
            scored.count(gate, arrival.time, arrival.repeated)
        verdict = self.verdict()
        self.publish_status(header, self.status(verdict))
        if self._publishers["annotated"].get_subscription_count():
            self._publishers["annotated"].publish(MESSAGES.image(header, annotate(scored, verdict)))

    def verdict(self, stalled: bool = False) -> Verdict:
        """`stalled` says that the worker is stuck, which is then why frames go unused."""
        with self._lock:
            now, subscription = time.monotonic(), self._subscription
            verdict = self._gate.verdict(now)
            silent = now - self._last_arrival > self._settings.timeout
        if verdict.state == State.STALE and silent and subscription is not None:
            return verdict._replace(cause=f"{verdict.cause}: {subscription.diagnosis}")
        # Frames arrive, yet the gate hears of none in time.
        if verdict.state == State.STALE and (stalled or verdict.cause.startswith(NO_FRAME_FOR)):
            return verdict._replace(cause="inference does not return in time")
        return verdict

    def status(self, verdict: Verdict) -> Any:
        with self._lock:
            now = time.monotonic()
            while self._arrivals and self._arrivals[0] < now - _STATISTICS_SECONDS:
                self._arrivals.popleft()
            topic = self._subscription.topic if self._subscription else ""
            values = {
                **frame_values(
                    self.latest if now - self._last_arrival <= self._settings.timeout else None
                ),
                "topic": topic,
                "rate_hz": len(self._arrivals) / _STATISTICS_SECONDS,
                "latency_ms": 1000 * statistics.median(self._latencies) if self._latencies else "",
                "stamp_lag_s": self._stamp_lag,
                "received": self._received,
                "dropped": self._dropped,
            }
        return MESSAGES.status(f"{self._node.get_name()}: {self.name}", self.name, verdict, values)

    def publish_status(self, header: Any, status: Any) -> None:
        self.status_sent = time.monotonic()
        self._publishers["status"].publish(MESSAGES.diagnostics(header, [status]))
