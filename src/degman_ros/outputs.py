"""The topics that the node publishes. They last as long as it does."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import LivelinessPolicy, QoSProfile

from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored
from degman_core.messages.builders import BOOL_TYPE, CAMERA_TOPICS
from degman_ros.dialect import MESSAGES, message_class

PROMISE = Duration(nanoseconds=200_000_000)
# Volatile, so that a late subscriber never gets an old `true`.
SAFE_QOS = QoSProfile(
    depth=1,
    deadline=PROMISE,
    liveliness=LivelinessPolicy.MANUAL_BY_TOPIC,
    liveliness_lease_duration=PROMISE,
)


def advertise(node: Node, type_name: str, topic: str, qos: QoSProfile | int) -> Any:
    # The executor would visit each publisher's default callbacks twice for every frame.
    callbacks = PublisherEventCallbacks(use_default_callbacks=False)
    return node.create_publisher(message_class(type_name), topic, qos, event_callbacks=callbacks)


def diagnostic_name(node: Node, part: str) -> str:
    """Robots share /diagnostics, so a namespace is part of the name."""
    own = node.get_name() if node.get_namespace() == "/" else node.get_fully_qualified_name()
    return f"{own}: {part}"


class CameraOutputs:
    def __init__(self, node: Node, camera: str, autoware: bool) -> None:
        self._camera, self._name = camera, diagnostic_name(node, camera)
        self.safe = advertise(node, BOOL_TYPE, f"~/{camera}/safe", SAFE_QOS)
        self._publishers = {
            topic: advertise(node, kind, f"~/{camera}/{topic}", 1 if topic == "annotated" else 10)
            for topic, kind in CAMERA_TOPICS.items()
            if autoware or topic != "rois"
        }
        self.status_sent = -math.inf

    def status(self, verdict: Verdict, scored: Scored | None = None, **more: Any) -> Any:
        return MESSAGES.status(self._name, self._camera, verdict, scored, **more)

    def publish_frame(
        self,
        scored: Scored,
        verdict: Verdict,
        status: Callable[[], Any],
        labels: Sequence[int] | None,
    ) -> None:
        header = MESSAGES.header(*(scored.frame.header or (0, "")))
        for topic, message in MESSAGES.for_frame(
            header, scored, verdict, status, labels, self._subscribers
        ):
            self._publishers[topic].publish(message)
        self.status_sent = time.monotonic()

    def publish_status(self, header: Any, status: Any) -> None:
        self._publishers["status"].publish(MESSAGES.diagnostics(header, [status]))
        self.status_sent = time.monotonic()

    def _subscribers(self, topic: str) -> int:
        return self._publishers[topic].get_subscription_count()
