"""Plays any source as a live camera."""

import time

from pydantic import Field
from rclpy.node import Node

from degman_core.config import SourceSettings, validated
from degman_core.degradations.schedule import with_schedule
from degman_core.frames import open_source
from degman_ros.dialect import MESSAGES, message_class
from degman_ros.spinning import ros_session


class ReplaySettings(SourceSettings, frozen=True):
    source: str = Field(description="An image folder, a video, a KITTI raw drive or a bag.")
    loop: bool = True
    degrade: str = Field("", description="Faults to inject, such as 'fog:4@2-5 drop@8-9'.")
    use_sim_time: bool = False
    start_type_description_service: bool = True


def _play(node: Node, settings: ReplaySettings) -> None:
    source = with_schedule(
        open_source(settings.source, settings.model_copy(update={"topic": settings.topic or None})),
        settings.degrade.split(),
    )
    images = node.create_publisher(message_class("sensor_msgs/msg/Image"), "camera/image_raw", 2)
    info = node.create_publisher(
        message_class("sensor_msgs/msg/CameraInfo"), "camera/camera_info", 2
    )
    node.get_logger().info("Waiting for a subscriber")
    while not images.get_subscription_count():
        time.sleep(0.1)
    while True:
        offset = None
        for frame in source:
            offset = time.monotonic() - frame.stamp if offset is None else offset
            time.sleep(max(frame.stamp + offset - time.monotonic(), 0))
            # Stamped now, as a live camera would.
            header = MESSAGES.header(node.get_clock().now().nanoseconds, "camera")
            if frame.image is None:
                node.get_logger().warning(
                    f"Leaving out a frame: {frame.error}", throttle_duration_sec=1.0
                )
                continue
            images.publish(MESSAGES.image(header, frame.image))
            if source.camera_info is not None:
                info.publish(MESSAGES.camera_info(header, source.camera_info))
        time.sleep(1 / source.rate)
        if not settings.loop:
            return


def main(arguments: list[str] | None = None) -> None:
    with ros_session(arguments):
        node = Node("degman_replay", automatically_declare_parameters_from_overrides=True)
        values = {
            name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()
        }
        _play(node, validated(ReplaySettings, values))


if __name__ == "__main__":
    main()
