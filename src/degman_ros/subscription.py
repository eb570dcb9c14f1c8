"""A subscription that takes its message type and reliability from whoever publishes."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from degman_core.messages.builders import COMPRESSED_TYPE, IMAGE_TYPE
from degman_ros.dialect import message_class

# The callback only hands the frame on, so the queue is drained at once and adds no latency.
_QUEUE = 4


class ImageSubscription:
    def __init__(
        self, node: Node, topic: str, reliability: str, callback: Callable[[Any], None]
    ) -> None:
        self._node, self._requested, self._reliability, self._callback = (
            node,
            topic,
            reliability,
            callback,
        )
        self.topic: str = node.resolve_topic_name(topic)
        # The likely reason, should no frames come.
        self.diagnosis = ""
        self._kind: tuple[str, bool] | None = None
        self._subscription: Any = None
        self.refresh()

    def refresh(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        cameras = [
            publisher
            for publisher in publishers
            if publisher.topic_type in (IMAGE_TYPE, COMPRESSED_TYPE)
        ]
        # Best effort loses nearly every full-size frame, so it is only for publishers that need it.
        offered = all(
            camera.qos_profile.reliability == ReliabilityPolicy.RELIABLE for camera in cameras
        )
        reliable = offered if self._reliability == "auto" else self._reliability == "reliable"
        if cameras:
            self._subscribe(cameras[0].topic_type, reliable)
        elif self._kind is None:
            self._subscribe(
                COMPRESSED_TYPE if self.topic.endswith("/compressed") else IMAGE_TYPE, reliable
            )

        if not publishers:
            self.diagnosis = f"nothing publishes {self.topic}{self._other_topics()}"
        elif not cameras:
            self.diagnosis = f"{self.topic} carries {publishers[0].topic_type}, not images"
        elif reliable and not offered:
            self.diagnosis = f"{self.topic} is best effort, but reliability is set to reliable"
        elif not reliable:
            self.diagnosis = f"{self.topic} is silent, or loses large frames to best effort"
        else:
            self.diagnosis = f"{self.topic} has a publisher that sends nothing"

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _subscribe(self, type_name: str, reliable: bool) -> None:
        if (type_name, reliable) == self._kind:
            return
        self.close()
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=_QUEUE, reliability=policy)
        self._subscription = self._node.create_subscription(
            message_class(type_name), self._requested, self._callback, qos
        )
        self._kind = (type_name, reliable)
        self._node.get_logger().info(f"Reading {self.topic} as {type_name}, {policy.name.lower()}")

    def _other_topics(self) -> str:
        own = self._node.resolve_topic_name("~")
        others = [
            name
            for name, types in self._node.get_topic_names_and_types()
            if {IMAGE_TYPE, COMPRESSED_TYPE} & {*types}
            and not name.startswith(f"{own}/")
            and self._node.count_publishers(name)
        ]
        return f"; there are images on {', '.join(others[:4])}" if others else ""
