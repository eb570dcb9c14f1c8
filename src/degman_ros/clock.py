"""The stamp of diagnostics.

Autoware's aggregator times a status out by its stamp. If it follows /clock and this node does not,
a stamp from the wall clock lies in its future, and a dead node's last OK would stand for ever.
"""

from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from rosgraph_msgs.msg import Clock


class ReportClock:
    """The earlier of the node's clock and /clock, for as long as anything publishes that."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._subscription: Any = None
        self._simulated: int | None = None

    def nanoseconds(self) -> int:
        own, simulated = self._node.get_clock().now().nanoseconds, self._simulated
        return own if simulated is None else min(own, simulated)

    def poll(self) -> None:
        node = self._node
        published = node.count_publishers(node.resolve_topic_name("/clock"))
        wanted = published and not node.get_clock().ros_time_is_active
        if wanted and self._subscription is None:
            qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            self._subscription = node.create_subscription(Clock, "/clock", self._receive, qos)
            node.get_logger().warning(
                "/clock is published but use_sim_time is false; diagnostics are stamped by /clock"
            )
        elif not wanted and self._subscription is not None:
            node.destroy_subscription(self._subscription)
            self._subscription = self._simulated = None

    def _receive(self, message: Any) -> None:
        self._simulated = Time.from_msg(message.clock).nanoseconds
