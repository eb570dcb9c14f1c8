"""The vehicle's motion, which settles whether a still picture is a frozen one."""

import math
from typing import Any

from degman_core.frames.frame import Motion

ODOMETRY_TYPES = (
    "nav_msgs/msg/Odometry",
    *(f"geometry_msgs/msg/Twist{kind}" for kind in ("", "Stamped", "WithCovarianceStamped")),
)
# Seconds after which it says nothing.
FRESH = 0.5


def motion_of(message: Any) -> Motion:
    while hasattr(message, "twist"):
        message = message.twist
    return Motion(math.hypot(message.linear.x, message.linear.y), abs(message.angular.z))
