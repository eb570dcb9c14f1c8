"""The vehicle's latest motion, from the optional odometry topic."""

import math
import time
from collections.abc import Mapping
from typing import Any

from rclpy.node import Node

from degman_core.frames.frame import Motion
from degman_core.frames.odometry import FRESH, ODOMETRY_TYPES, motion_of
from degman_ros.subscription import MatchingSubscription

_PATIENCE = 5.0


class Odometry:
    def __init__(self, node: Node, topic: str) -> None:
        self._node, self._opened = node, time.monotonic()
        self._latest: tuple[float, Motion | None] = (-math.inf, None)
        self._subscription = MatchingSubscription(
            node, topic, ODOMETRY_TYPES, "best_effort", self._receive
        )
        self.close = self._subscription.close

    def motion(self, now: float) -> Motion | None:
        heard, motion = self._latest
        return motion if now - heard <= FRESH else None

    def poll(self) -> None:
        self._subscription.refresh()
        if time.monotonic() - max(self._latest[0], self._opened) > _PATIENCE:
            self._node.get_logger().warning(
                f"The freeze check has no odometry: {self._subscription.diagnosis}",
                throttle_duration_sec=60.0,
            )

    def _receive(self, message: Any, _: Mapping[str, Any]) -> None:
        self._latest = time.monotonic(), motion_of(message)
