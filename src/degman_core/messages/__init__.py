"""ROS messages, and bags of them. It needs no ROS."""
