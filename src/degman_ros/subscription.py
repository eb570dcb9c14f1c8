"""A subscription that takes its message type and reliability from whoever publishes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from degman_core.errors import DegmanError
from degman_core.frames.topics import CAMERA_TYPES, COMPRESSED_TYPE, IMAGE_TYPE
from degman_ros.dialect import message_class
from degman_ros.transport import remedy

# Callbacks only hand messages on, so a queue adds no latency. Video must lose no packet.
_RAW_QUEUE, _QUEUE = 4, 60
# Humble tells a callback nothing of a message's sender.
_HAS_INFO = hasattr(Subscription, "CallbackType")

# Takes a message, and what the middleware knows of it.
Callback = Callable[[Any, Mapping[str, Any]], None]


class MatchingSubscription:
    def __init__(
        self, node: Node, topic: str, types: Sequence[str], reliability: str, callback: Callback
    ) -> None:
        self._node, self._requested, self._types = node, topic, types
        self._reliability = reliability
        self._content = "images" if types == CAMERA_TYPES else "velocities"
        self._callback = callback if _HAS_INFO else lambda message: callback(message, {})
        self.topic: str = node.resolve_topic_name(topic)
        # The likely reason, should no messages come.
        self.diagnosis = ""
        self._kind: tuple[str, bool] | None = None
        self._subscription: Any = None
        self.refresh()

    def refresh(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        fitting = [publisher for publisher in publishers if publisher.topic_type in self._types]
        # Best effort loses nearly every full-size frame, so it is only for publishers that need it.
        offered = all(p.qos_profile.reliability == ReliabilityPolicy.RELIABLE for p in fitting)
        reliable = offered if self._reliability == "auto" else self._reliability == "reliable"
        try:
            if fitting:
                self._subscribe(fitting[0].topic_type, reliable)
            elif self._kind is None and IMAGE_TYPE in self._types:
                compressed = self.topic.endswith("/compressed")
                self._subscribe(COMPRESSED_TYPE if compressed else IMAGE_TYPE, reliable)
        except DegmanError as error:
            self.diagnosis = f"{self.topic}: {error}"
            return

        if not publishers:
            self.diagnosis = f"nothing publishes {self.topic}{self._other_topics()}"
        elif not fitting:
            self.diagnosis = f"{self.topic} carries {publishers[0].topic_type}, not {self._content}"
        elif reliable and not offered:
            self.diagnosis = f"{self.topic} is best effort, but reliability is set to reliable"
        elif not reliable and self._types == CAMERA_TYPES:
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
        kind, raw = message_class(type_name), type_name == IMAGE_TYPE
        self.close()
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=_RAW_QUEUE if raw else _QUEUE, reliability=policy)
        self._subscription = self._node.create_subscription(
            kind, self._requested, self._callback, qos
        )
        self._kind = (type_name, reliable)
        warning = f", which can lose large frames. {remedy()}" if raw and not reliable else ""
        self._node.get_logger().info(
            f"Reading {self.topic} as {type_name}, {policy.name.lower()}{warning}"
        )

    def _other_topics(self) -> str:
        own = self._node.resolve_topic_name("~")
        others = [
            name
            for name, types in self._node.get_topic_names_and_types()
            if {*self._types} & {*types}
            and not name.startswith(f"{own}/")
            and self._node.count_publishers(name)
        ]
        return f"; there are {self._content} on {', '.join(others[:4])}" if others else ""
