"""Every setting, defined once for the Python API, the command line and ROS parameters."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from degman_core.errors import DegmanError

Model = TypeVar("Model", bound=BaseModel)

DETECTOR = "yolo11n.pt"
DEVICES = r"^(auto|cpu|cuda(:\d+)?)$"
FALSE_ALARM_RATE = 0.01
NMS_IOU = 0.7


def _listed(value: Any) -> Any:
    # ROS cannot carry an empty list, and a launch argument is one text.
    parts = [value] if isinstance(value, str) else () if value is None else value
    if not isinstance(parts, Iterable):
        return value
    return [name.strip() for part in parts for name in str(part).split(",") if name.strip()]


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass


class EngineSettings(Settings, frozen=True):
    backend: Literal["auto", "tensorrt", "openvino", "torch"] = Field(
        "auto", description="'auto' takes TensorRT, else torch on a CUDA GPU, else OpenVINO."
    )
    device: str = Field("auto", pattern=DEVICES, description="auto, cpu, cuda or cuda:N.")
    precision: Literal["auto", "fp32", "fp16", "bf16", "int8"] = Field(
        "auto", description="'auto' takes the device's fastest float type that passes the checks."
    )
    threads: int = Field(0, ge=0, le=1024, description="OpenVINO's threads; 0 takes every core.")
    int8_data: str = Field("", description="Footage of any kind that int8 is calibrated on.")


class FrameSettings(Settings, frozen=True):
    """How one camera's frames are read and judged. Each camera of a vehicle can have its own."""

    calibration: str = Field("", description="A file from `degman calibrate`.")
    mask: str = Field("", description="A picture that is black where the camera sees the vehicle.")
    rotate: Literal[0, 90, 180, 270] = Field(
        0, description="Degrees clockwise that turn the frames upright."
    )
    classes: Names = Field((), description="Names of the classes to keep; all if empty.")
    confidence: float = Field(0.25, gt=0, lt=1, description="Least confidence of a detection.")
    iou: float = Field(
        NMS_IOU, gt=0, le=1, description="Overlap above which NMS drops the weaker box."
    )
    retention_floor: float = Field(
        0.5, ge=0, le=1, description="A flagged frame with less retention than this is unsafe."
    )
    max_soiling: float = Field(
        0.04, gt=0, le=0.5, description="The soiled share, weighted by place, that flags a frame."
    )
    enhance: Literal["auto", "on", "off"] = Field(
        "auto", description="'auto' repairs only the frames that gain from it."
    )
    imgsz: int = Field(
        0, ge=0, le=4096, description="The network's long side; 0 takes the detector's own."
    )
    track: bool = Field(True, description="Give each detection an identity over time.")
    detect_rate: float = Field(
        0.0, ge=0, description="The most frames a second to detect on; 0 is all. All are scored."
    )

    @field_validator("enhance", mode="before")
    @classmethod
    def _yaml_switch(cls, value: Any) -> Any:
        # YAML reads a bare on or off as a boolean.
        return ("on" if value else "off") if isinstance(value, bool) else value

    @field_validator("rotate", mode="before")
    @classmethod
    def _number(cls, value: Any) -> Any:
        return int(value) if isinstance(value, str) and value.isdecimal() else value


class PipelineSettings(FrameSettings, EngineSettings, frozen=True):
    detector: str = Field(DETECTOR, description="Ultralytics weights, a bundle, or 'none'.")
    monitor: str = Field(
        "auto", description="Monitor weights; 'auto' takes the shipped ones that fit."
    )
    enhancer: str = Field(
        "auto", description="Enhancer weights; 'auto' takes the shipped ones if they fit."
    )

    def for_scores_alone(self) -> "PipelineSettings":
        """INT8 leaves the monitor as it is, so it is not built where nothing is detected."""
        return self.model_copy(update={"precision": "auto"}) if self.precision == "int8" else self

    @property
    def has_detector(self) -> bool:
        return self.detector.lower() != "none"


class GateSettings(Settings, frozen=True):
    window: int = Field(5, ge=1, le=1000, description="How many recent frames are counted.")
    bad_frames: int = Field(
        3, ge=1, description="This many bad frames in the window close the gate."
    )
    timeout: float = Field(0.5, gt=0, description="Seconds without a usable frame that close it.")
    recovery: float = Field(1.0, ge=0, description="Seconds of calm frames that reopen it.")
    release_ratio: float = Field(
        0.85, gt=0, le=1, description="A frame is calm below this share of the threshold."
    )
    allow_degraded: bool = Field(False, description="Count the state 'degraded' as safe.")
    allow_repeats: bool = Field(False, description="Turn the freeze checks off, for simulators.")
    max_extra_lag: float = Field(
        0.5, gt=0, description="Seconds that frames may fall behind their recent lag."
    )
    max_age: float = Field(
        0.0, ge=0, description="Seconds that a frame may be old, by synchronised clocks; 0 is off."
    )

    @model_validator(mode="after")
    def _can_close(self) -> "GateSettings":
        if self.bad_frames > self.window:
            raise ValueError("bad_frames is larger than window, so the gate could never close")
        return self


class AutowareSettings(Settings, frozen=True):
    autoware: bool = Field(False, description="Also publish Autoware's message, on `rois`.")
    autoware_labels: Names = Field(
        (), description="Changes to the label map, such as 'forklift=TRUCK'."
    )


class DecodeSettings(Settings, frozen=True):
    bit_depth: int = Field(
        16, ge=8, le=16, description="Bits that the sensor fills in a 16-bit word."
    )
    encoding: str = Field("", description="Overrides the encoding that messages state.")


class SourceSettings(DecodeSettings, frozen=True):
    topic: str | None = Field(None, description="A bag's camera topic, or a KITTI camera folder.")
    odometry: str = Field("", description="A bag's Odometry or Twist topic, for the freeze check.")
    rate: float = Field(10.0, gt=0, description="Frames a second, for sources that have no times.")


def validated(model: type[Model], values: Mapping[str, Any], origin: str | Path = "") -> Model:
    """Build settings, or raise one error that names each wrong one."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                close = difflib.get_close_matches(name, model.model_fields, 1)
                problems.append(
                    f"unknown setting '{name}'"
                    + (f" (did you mean '{close[0]}'?)" if close else "")
                )
            elif name and problem["type"] != "missing":
                problems.append(f"{name} is {problem['input']!r:.60}: {problem['msg']}")
            else:
                problems.append(f"{name} {problem['msg']}".strip())
        raise DegmanError((f"{origin}: " if origin else "") + "; ".join(problems[:5])) from error


def read_yaml(model: type[Model], path: Path) -> Model:
    import yaml

    try:
        values = yaml.safe_load(path.expanduser().read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise DegmanError(f"cannot read {path}: {error}") from error
    return validated(model, {} if values is None else values, path)
