"""One camera's topic while the node is active: from its messages to its `Camera`, and out again."""

import math
import statistics
import threading
import time
from bisect import bisect
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node

from degman_core.camera.camera import Arrival, Camera
from degman_core.camera.gate import Verdict
from degman_core.camera.lag import Stamps
from degman_core.camera.scoring import Scored, Staged, stage
from degman_core.frames.decode import message_bytes
from degman_core.frames.frame import Frame, Image, Motion
from degman_core.frames.topics import CAMERA_TYPES, TopicDecoder, header_of, video_codec
from degman_core.results import Fault, Problem
from degman_ros.outputs import CameraOutputs
from degman_ros.policies import Policy
from degman_ros.subscription import MatchingSubscription
from degman_ros.transport import DeliveryTimes, Sequence
from degman_ros.worker import Worker

_STATISTICS_SECONDS = 3.0
# Packets that may wait for the video decoder. The gate has closed long before.
_LONGEST_BACKLOG = 120


class Links(NamedTuple):
    """What a feed needs of the rest of the node."""

    node: Node
    outputs: CameraOutputs
    worker: Worker
    motion: Callable[[float], Motion | None]
    on_new_verdict: Callable[[], None]
    on_frame: Callable[[Scored], None]


class Feed:
    """The executor delivers messages, the worker scores them, the heartbeat asks for verdicts."""

    def __init__(self, topic: str, policy: Policy, links: Links) -> None:
        self._policy, self._links, self._lock = policy, links, threading.Lock()
        self._camera = Camera(policy.settings, policy.settings)
        self._decoding = ThreadPoolExecutor(1, "degman-decode")
        self._sequence, self._delivery = Sequence(), DeliveryTimes()
        # The newest frame that the worker has not taken.
        self._pending: Arrival | None = None
        self._staged: Callable[[], Staged] | None = None
        self._latest: Scored | None = None
        self._verdict: Verdict | None = None
        self._arrivals: deque[float] = deque(maxlen=1000)
        self._latencies: deque[float] = deque(maxlen=100)
        self._backlog: deque[float] = deque()
        self._received = self._dropped = 0
        self._stamp_lag: float | str = ""
        self._lost_packet = self._closed = False
        self._subscription = MatchingSubscription(
            links.node, topic, CAMERA_TYPES, policy.settings.reliability, self._receive
        )
        self._decoder = TopicDecoder(self._subscription.topic, policy.settings)
        self.poll = self._subscription.refresh

    @property
    def required(self) -> bool:
        return self._policy.settings.required

    def apply(self, policy: Policy) -> None:
        with self._lock:
            self._policy = policy
            self._camera.frames = self._camera.gate.settings = policy.settings

    def close(self) -> None:
        self._closed = True
        self._subscription.close()
        self._decoding.shutdown(wait=False, cancel_futures=True)

    def _receive(self, message: Any, info: Mapping[str, Any]) -> None:
        now, clock = time.monotonic(), self._links.node.get_clock()
        stamp, data = header_of(message)[0], message_bytes(message)
        stamps = Stamps(stamp / 1e9, clock.now().nanoseconds / 1e9, clock.ros_time_is_active)
        self._lost_packet |= self._sequence.observe(now, info)
        if not video_codec(message):
            self._arrive(now, stamps, lambda: self._decode(message, now)[0], data)
        elif len(self._backlog) < _LONGEST_BACKLOG:
            self._backlog.append(now)
            self._decoding.submit(self._decode_video, message, now, stamps, self._lost_packet)
            self._lost_packet = False
        else:
            self._lost_packet = True
        with self._lock:
            self._received += 1
            self._arrivals.append(now)
            self._stamp_lag = stamps.clock - stamps.frame if stamps.clock and stamp else ""
        if complaint := self._delivery.complaint(len(data), stamp, info):
            self._links.node.get_logger().warning(f"{self._subscription.topic}: {complaint}")

    def _decode(self, message: Any, now: float) -> list[Frame]:
        try:
            return self._decoder.decode(message, now)
        except Exception as error:  # The gate must hear of it.
            self._decoder.lose_message()
            return [Frame(now, error=f"decoding failed: {error!r}", header=header_of(message))]

    def _decode_video(self, message: Any, now: float, stamps: Stamps, after_loss: bool) -> None:
        """Every packet, in order, even if the worker has no time for its frame."""
        if after_loss:
            self._decoder.lose_message()
        frames = self._decode(message, now)
        self._backlog.popleft()
        for frame in frames:
            own = stamps._replace(frame=frame.header[0] / 1e9) if frame.header else stamps
            self._arrive(frame.stamp, own, partial(replace, frame))

    def _arrive(
        self, now: float, stamps: Stamps, decode: Callable[[], Frame], data: Image | None = None
    ) -> None:
        with self._lock:
            replaced, policy = self._pending, self._policy
            self._pending = arrival = self._camera.arrive(now, stamps, data, replaced)
            self._staged = partial(self._stage, policy, decode, arrival)
            self._dropped += replaced is not None
            # While the engine is busy a picture is decoded ahead, unless most are being dropped.
            if data is not None and replaced is None and self._links.worker.busy:
                self._staged = self._decoding.submit(self._staged).result
        self._links.worker.queue(self)

    def _stage(self, policy: Policy, decode: Callable[[], Frame], arrival: Arrival) -> Staged:
        frame = replace(decode(), motion=self._links.motion(arrival.time))
        staged = stage(policy.pipeline, frame, arrival.detect)
        if self._sequence.has_two_senders(arrival.time) and not policy.settings.allow_repeats:
            cause = f"two publishers send on {self._subscription.topic}"
            return staged._replace(problem=Problem(Fault.UNUSABLE, cause))
        return staged

    def take(self) -> tuple[Staged, Callable[[Scored], None]] | None:
        """The newest frame, and where its result goes."""
        with self._lock:
            arrival, staged = self._pending, self._staged
            self._pending = self._staged = None
        if self._closed or arrival is None or staged is None:
            return None
        return staged(), partial(self._deliver, arrival)

    def _deliver(self, arrival: Arrival, scored: Scored) -> None:
        if self._closed:
            return
        with self._lock:
            self._latest = scored = self._camera.count(arrival, scored)[0]
            self._latencies.append(time.monotonic() - arrival.time)
        earlier, verdict = self._verdict, self.verdict()
        if verdict != earlier:
            self._links.on_new_verdict()
        status, labels = partial(self.status, verdict), self._policy.autoware_labels
        self._links.outputs.publish_frame(scored, verdict, status, labels)
        self._links.on_frame(scored)

    def verdict(self) -> Verdict:
        with self._lock:
            now = time.monotonic()
            verdict = self._camera.verdict(now)
            if verdict.fault in (Fault.STARTING, Fault.NO_FRAMES) and (why := self._why_none(now)):
                verdict = verdict._replace(cause=f"{verdict.cause}: {why}")
            self._verdict = verdict
        return verdict

    def _why_none(self, now: float) -> str:
        """What transport knows of why frames are missing."""
        timeout, topic, times = (
            self._policy.settings.timeout,
            self._subscription.topic,
            self._arrivals,
        )
        silence = now - times[-1] if times else math.inf
        period = min(times[-1] - times[-2], times[-2] - times[-3]) if len(times) > 2 else 0
        if timeout < period and silence < 2 * period:
            return f"{topic} sends only every {period:.1f} s, and timeout is less"
        if silence > timeout:
            return self._subscription.diagnosis
        behind = now - min(self._backlog.copy(), default=now)
        return f"decoding {topic} does not keep up" if behind > timeout / 2 else ""

    @property
    def latest(self) -> Scored | None:
        """The last frame that was scored, unless the camera has gone silent since."""
        heard = self._arrivals[-1] if self._arrivals else -math.inf
        return self._latest if time.monotonic() - heard <= self._policy.settings.timeout else None

    def status(self, verdict: Verdict) -> Any:
        with self._lock:
            since = time.monotonic() - _STATISTICS_SECONDS
            values = {
                "required": self.required,
                "topic": self._subscription.topic,
                "rate_hz": (len(self._arrivals) - bisect(self._arrivals, since))
                / _STATISTICS_SECONDS,
                "latency_ms": 1000 * statistics.median(self._latencies) if self._latencies else "",
                "stamp_lag_s": self._stamp_lag,
                "received": self._received,
                "dropped": self._dropped,
            }
        return self._links.outputs.status(verdict, self.latest, **values)
