"""ROS 2 nodes around degman_core."""
