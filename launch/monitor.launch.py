"""ros2 launch degman_ros monitor.launch.py [image:=TOPIC] [detector:=WEIGHTS] [config:=FILE]"""

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

# Empty arguments leave the config file's values alone.
PARAMETERS = {
    "image": ("camera.image", "The Image or CompressedImage topic of the camera 'camera'."),
    "detector": ("detector", "Ultralytics weights, by path or name, or 'none'."),
    "calibration": ("calibration", "A file from `degman calibrate`."),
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
            output="screen",
            # launch_ros would only warn about a missing file, and run with the defaults.
            ros_arguments=["--params-file", arguments["config"]],
            parameters=[overrides],
            # glibc otherwise maps and unmaps the memory of each frame, at several ms a time.
            additional_env={
                "MALLOC_MMAP_THRESHOLD_": "33554432",
                "MALLOC_TRIM_THRESHOLD_": "268435456",
            },
        )
    ]


def generate_launch_description() -> LaunchDescription:
    config = PathJoinSubstitution([FindPackageShare("degman_ros"), "config", "monitor.yaml"])
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "config", default_value=config, description="The parameter file."
            ),
            *(
                DeclareLaunchArgument(name, default_value="", description=text)
                for name, (_, text) in PARAMETERS.items()
            ),
            OpaqueFunction(function=_node),
        ]
    )
