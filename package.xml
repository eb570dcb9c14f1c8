<?xml version="1.0"?>
<package format="3">
  <name>degman_ros</name>
  <version>0.1.0</version>
  <description>Object detection that knows when its camera is degraded.</description>
  <maintainer email="maintainers@degman.invalid">The degman maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <!-- Ultralytics, OpenVINO and the other Python libraries come from pip: see setup.py. -->
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
