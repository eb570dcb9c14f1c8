"""`safe`, diagnostics and markers, from a thread that needs neither inference nor the executor."""

import logging
import math
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from rclpy.node import Node

from degman_core.camera.gate import Verdict
from degman_core.messages.builders import (
    BOOL_TYPE,
    DIAGNOSTIC_LEVELS,
    DIAGNOSTICS_TYPE,
    MARKERS_TYPE,
)
from degman_core.results import Fault, Problem, State
from degman_ros.clock import ReportClock
from degman_ros.dialect import MESSAGES
from degman_ros.feed import Feed
from degman_ros.outputs import PROMISE, SAFE_QOS, CameraOutputs, advertise, diagnostic_name

_BEAT = 0.05
_REPORT = 0.2
# Seconds that `safe` stays false after a beat has failed.
_DISTRUST = 1.0

# Each camera's feed, or why there are none.
Subject = Mapping[str, Feed] | Problem


class Heartbeat:
    def __init__(self, node: Node, outputs: Mapping[str, CameraOutputs], subject: Subject) -> None:
        self._node, self._outputs, self._subject = node, outputs, subject
        self.clock = ReportClock(node)
        self._safe = advertise(node, BOOL_TYPE, "~/safe", SAFE_QOS)
        self._diagnostics = advertise(node, DIAGNOSTICS_TYPE, "/diagnostics", 10)
        self._markers = advertise(node, MARKERS_TYPE, "~/markers", 1)
        self._said: list[Verdict] = []
        self._reported_at = self._failed_at = -math.inf
        self._failure = subject
        self._logged: tuple[Verdict | None, float] = (None, 0.0)
        self._lock, self._due, self._stopping = threading.Lock(), threading.Event(), False
        self.hurry = self._due.set
        self._thread = threading.Thread(target=self._run, name="degman-heartbeat", daemon=True)
        self._thread.start()

    def follow(self, subject: Subject) -> None:
        """When this returns, the new state has been published."""
        self._subject = subject
        self._beat()

    def stop(self) -> None:
        self._stopping = True
        self._thread.join()
        self._safe.wait_for_all_acked(PROMISE)

    def _run(self) -> None:
        while not self._stopping:
            began = time.monotonic()
            self._due.clear()
            self._beat()
            self._due.wait(began + _BEAT - time.monotonic())

    def _beat(self) -> None:
        with self._lock:
            distrusted = time.monotonic() - self._failed_at < _DISTRUST
            try:
                self._publish(self._failure if distrusted else self._subject)
            except Exception as error:
                self._failure = Problem(Fault.INACTIVE, f"the heartbeat failed: {error!r}")
                self._failed_at = time.monotonic()
                logging.getLogger(__name__).error(traceback.format_exc())

    def _publish(self, subject: Subject) -> None:
        if isinstance(subject, Problem):
            overall, feeds = Verdict.stale(subject), {}
            verdicts = dict.fromkeys(self._outputs, overall)
        else:
            feeds = dict(subject)
            verdicts = {name: feed.verdict() for name, feed in feeds.items()}
            overall = _worst({name: verdicts[name] for name in feeds if feeds[name].required})
        flags = [(self._safe, overall), *((self._outputs[n].safe, v) for n, v in verdicts.items())]
        # `false` goes out first, and `true` only if all else has worked.
        _say(flags, False)
        earlier, self._said = self._said, [overall, *verdicts.values()]
        changed, now = earlier != self._said, time.monotonic()
        self._log(overall, now)
        if changed or now - self._reported_at >= _REPORT - _BEAT / 2:
            self._reported_at = now
            self._report(overall, verdicts, feeds, changed)
        _say(flags, True)

    def _log(self, overall: Verdict, now: float) -> None:
        logged, then = self._logged
        # The cause alone can change with every frame, so it waits its turn.
        if overall != logged and (
            logged is None or overall.state != logged.state or now - then > 1
        ):
            self._logged = overall, now
            self._node.get_logger().info(
                f"safe is {str(overall.safe).lower()}: {overall.cause or 'nominal'}"
            )

    def _report(
        self,
        overall: Verdict,
        verdicts: Mapping[str, Verdict],
        feeds: Mapping[str, Feed],
        changed: bool,
    ) -> None:
        node, stamp = self._node, self.clock.nanoseconds()
        header = MESSAGES.header(stamp)
        statuses = [MESSAGES.status(diagnostic_name(node, "gate"), node.get_name(), overall)]
        for name, verdict in verdicts.items():
            outputs = self._outputs[name]
            statuses.append(feeds.get(name, outputs).status(verdict))
            # With no frames to carry the status, it must still say why.
            overdue = time.monotonic() - outputs.status_sent > _REPORT - _BEAT / 2
            if verdict.state == State.STALE and (changed or overdue):
                outputs.publish_status(header, statuses[-1])
        self._diagnostics.publish(MESSAGES.diagnostics(header, statuses))
        if self._markers.get_subscription_count():
            results = {
                name: (s.result if (s := feed.latest) else None) for name, feed in feeds.items()
            }
            rows = {name: (verdict, results.get(name)) for name, verdict in verdicts.items()}
            self._markers.publish(MESSAGES.markers(MESSAGES.header(stamp, "degman"), rows))


def _say(flags: Sequence[tuple[Any, Verdict]], safe: bool) -> None:
    for publisher, verdict in flags:
        if verdict.safe == safe:
            publisher.publish(MESSAGES.flag(safe))


def _worst(cameras: Mapping[str, Verdict]) -> Verdict:
    name = max(cameras, key=lambda n: (not cameras[n].safe, DIAGNOSTIC_LEVELS[cameras[n].state]))
    worst = cameras[name]
    return worst._replace(cause=worst.cause and f"{name}: {worst.cause}")
