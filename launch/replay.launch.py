"""ros2 launch degman_ros replay.launch.py source:=PATH [rviz:=true] [degrade:="fog:4@2-5"]"""

import os
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.conditions import IfCondition
from launch.event_handlers import OnProcessExit
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from degman_ros.launching import fail_with_process, process_environment

SHARE = Path(get_package_share_directory("degman_ros"))
# Name, type, default, description.
ARGUMENTS = (
    ("source", str, None, "An image folder, a video, a KITTI raw drive or a bag."),
    ("topic", str, "", "A bag's camera topic."),
    ("rate", float, "10.0", "Frames a second, for sources that have no times."),
    ("bit_depth", int, "16", "Bits that the sensor fills in a 16-bit word."),
    ("encoding", str, "", "Overrides the encoding that a bag's messages state."),
    ("loop", bool, "true", "Start again at the end."),
    ("degrade", str, "", "Faults to inject, such as 'fog:4@2-5 drop@8-9'."),
)


def _nodes(context: LaunchContext) -> list[Node]:
    shared = {
        "namespace": context.launch_configurations["namespace"] or None,
        "additional_env": process_environment(os.environ, SHARE / "config"),
        "on_exit": fail_with_process,
    }
    parameters = {
        name: ParameterValue(LaunchConfiguration(name), value_type=kind)
        for name, kind, *_ in ARGUMENTS
    }
    return [
        Node(
            package="degman_ros",
            executable="degman_replay",
            output="screen",
            parameters=[parameters],
            **shared,
        ),
        Node(
            package="rviz2",
            executable="rviz2",
            arguments=["-d", str(SHARE / "config/degman.rviz")],
            condition=IfCondition(LaunchConfiguration("rviz")),
            **shared,
        ),
    ]


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=text)
                for name, _, default, text in ARGUMENTS
            ),
            DeclareLaunchArgument("rviz", default_value="false", description="Open rviz2."),
            RegisterEventHandler(OnProcessExit(on_exit=[Shutdown()])),
            IncludeLaunchDescription(
                PythonLaunchDescriptionSource(str(SHARE / "launch/monitor.launch.py")),
                launch_arguments=[("image", "camera/image_raw")],
            ),
            OpaqueFunction(function=_nodes),
        ]
    )
