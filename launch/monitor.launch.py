"""ros2 launch degman_ros monitor.launch.py [image:=TOPIC] [detector:=WEIGHTS] [config:=FILE]"""

import os
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from degman_ros.launching import fail_with_process, process_environment

CONFIG = Path(get_package_share_directory("degman_ros")) / "config"
# Empty arguments leave the config file's values alone.
PARAMETERS = {
    "image": ("camera.image", "The image or video topic of the camera 'camera'."),
    "detector": ("detector", "Ultralytics weights, a bundle, or 'none'."),
    "calibration": ("calibration", "A file from `degman calibrate`."),
    "mask": ("mask", "A picture that is black where the camera sees the vehicle."),
    "rotate": ("rotate", "Degrees clockwise that turn the frames upright."),
    "classes": ("classes", "Names of the classes to keep, with commas between."),
    "odometry": ("odometry", "An Odometry or Twist topic, for the freeze check."),
    "use_sim_time": ("use_sim_time", "true to follow /clock."),
}


def _node(context: LaunchContext) -> list[Node]:
    arguments = context.launch_configurations
    overrides = {
        parameter: value.lower() == "true"
        if name == "use_sim_time"
        else ParameterValue(value, value_type=str)
        for name, (parameter, _) in PARAMETERS.items()
        if (value := arguments[name])
    }
    return [
        Node(
            package="degman_ros",
            executable="degman_monitor",
            name="degman",
            namespace=arguments["namespace"] or None,
            output="screen",
            # launch_ros would only warn about a missing file, and run with the defaults.
            ros_arguments=["--params-file", str(Path(arguments["config"]).expanduser())],
            parameters=[overrides],
            additional_env=process_environment(os.environ, CONFIG),
            on_exit=fail_with_process,
        )
    ]


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "config",
                default_value=str(CONFIG / "monitor.yaml"),
                description="The parameter file.",
            ),
            DeclareLaunchArgument(
                "namespace", default_value="", description="The robot's namespace."
            ),
            *(
                DeclareLaunchArgument(name, default_value="", description=text)
                for name, (_, text) in PARAMETERS.items()
            ),
            OpaqueFunction(function=_node),
        ]
    )
