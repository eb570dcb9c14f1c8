"""A vehicle's config: the node's parameters, with each camera's own. `degman scan` reads it too."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, RootModel, field_validator

from degman_core.config import (
    FALSE_ALARM_RATE,
    AutowareSettings,
    DecodeSettings,
    FrameSettings,
    GateSettings,
    PipelineSettings,
    read_yaml,
    validated,
)
from degman_core.errors import DegmanError

_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")
# What a camera's block can override.
_POLICY = {*FrameSettings.model_fields, *GateSettings.model_fields}


class InputSettings(DecodeSettings, frozen=True):
    """What only a camera's block has."""

    image: str = Field("", description="Its image or video topic; <camera>/image_raw if empty.")
    reliability: Literal["auto", "reliable", "best_effort"] = Field(
        "auto", description="'auto' matches the publisher."
    )
    required: bool = Field(True, description="Whether the vehicle's `safe` needs this camera.")


class NodeSettings(PipelineSettings, GateSettings, AutowareSettings, frozen=True):
    cameras: tuple[str, ...] = Field(
        ("camera",), min_length=1, description="A name for each camera."
    )
    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager.")
    odometry: str = Field("", description="An Odometry or Twist topic, for the freeze check.")
    calibration_frames: int = Field(
        200, ge=10, le=100_000, description="Frames that the calibrate service takes."
    )
    false_alarm_rate: float = Field(
        FALSE_ALARM_RATE, gt=0, lt=1, description="What the calibrate service aims for."
    )
    calibration_folder: str = Field(
        "~/.ros/degman", description="Where the calibrate service saves."
    )

    @field_validator("cameras")
    @classmethod
    def _topic_names(cls, cameras: tuple[str, ...]) -> tuple[str, ...]:
        if len({*cameras}) < len(cameras) or not all(
            re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) for name in cameras
        ):
            raise ValueError(
                "names must differ, start with a letter, and hold only letters, digits and _"
            )
        if "gate" in cameras:
            raise ValueError("'gate' is the name of the overall entry in /diagnostics")
        return cameras


class CameraSettings(NodeSettings, InputSettings, frozen=True):
    """All that holds for one camera."""


# The rest need another model or another subscription.
_LIVE = (_POLICY - {"imgsz"}) | {
    *("required", "autoware_labels"),
    *("calibration_frames", "false_alarm_rate", "calibration_folder"),
}


def changes_live(name: str) -> bool:
    """Whether the parameter can change while the node is configured."""
    return name.rpartition(".")[2] in _LIVE or name.startswith(_ROS_OWN)


@dataclass(frozen=True)
class Vehicle:
    node: NodeSettings
    cameras: dict[str, CameraSettings]

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Vehicle":
        """From flat ROS names, such as `timeout` and `front.image`."""
        values = {name: value for name, value in values.items() if not name.startswith(_ROS_OWN)}
        common = {name: value for name, value in values.items() if "." not in name}
        node = validated(NodeSettings, common)
        blocks: dict[str, dict[str, Any]] = {camera: {} for camera in node.cameras}
        for name in values.keys() - common.keys():
            camera, _, field = name.partition(".")
            if camera not in blocks:
                raise DegmanError(f"'{name}' belongs to no camera; cameras is {list(node.cameras)}")
            if field in NodeSettings.model_fields.keys() - _POLICY:
                raise DegmanError(f"'{name}': {field} is the same for all cameras")
            if (field, values[name]) != ("calibration", ""):
                blocks[camera][field] = values[name]
        cameras = {
            camera: validated(CameraSettings, common | own, camera)
            for camera, own in blocks.items()
        }
        if not any(camera.required for camera in cameras.values()):
            raise DegmanError("no camera is required, so `safe` would be true with none working")
        return cls(node, cameras)

    @classmethod
    def load(cls, path: Path) -> "Vehicle":
        """From a ROS parameter file, whose blocks for `degman` and for any node count."""
        values: dict[str, Any] = {}
        for name, value in _flat(read_yaml(RootModel[dict[str, Any]], path).root):
            node, found, parameter = name.partition(".ros__parameters.")
            if found and re.search(r"(^|[/.])(degman|\*\*?)$", node):
                values[parameter] = value
        if not values:
            raise DegmanError(f"{path} has no ros__parameters for the node 'degman'")
        try:
            return cls.parse(values)
        except DegmanError as error:
            raise DegmanError(f"{path}: {error}") from error

    def described(self) -> dict[str, tuple[Any, str]]:
        """Each flat name's value and description. What a camera only inherits is left out."""
        values = self.node.model_dump(mode="json")
        for camera, own in self.cameras.items():
            inputs = own.model_dump(mode="json", include={*InputSettings.model_fields})
            values |= {f"{camera}.{name}": v for name, v in (inputs | {"calibration": ""}).items()}
        fields = CameraSettings.model_fields
        # ROS cannot carry an empty list.
        return {
            name: ("" if value == [] else value, fields[name.rpartition(".")[2]].description or "")
            for name, value in values.items()
        }

    def topic(self, camera: str) -> str:
        # Relative, so that a node in a namespace never takes another robot's camera for its own.
        return self.cameras[camera].image or f"{camera}/image_raw"

    def camera_at(self, place: str) -> str | None:
        """The camera whose topic, or else whose name, stands in a topic or a recording's path."""
        parts = f"/{place.strip('/')}/"
        topics = [name for name in self.cameras if f"/{self.topic(name).strip('/')}/" in parts]
        named = [n for n in self.cameras if re.search(rf"(?i)(?<![a-z\d]){n}(?![a-z\d])", place)]
        by_topic = max(topics, key=lambda name: len(self.topic(name)), default=None)
        return by_topic or max(named, key=len, default=None)


def _flat(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", leaf) for inner, leaf in _flat(value))
        else:
            yield str(name), value
