"""Each camera's pipeline, on models that the cameras share."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from degman_core.errors import DegmanError
from degman_core.machine import cores
from degman_core.messages.autoware import autoware_labels
from degman_core.perception.calibration import Calibration
from degman_core.perception.loading import Model, load_model
from degman_core.perception.pipeline import Pipeline
from degman_core.runtime.choice import Load
from degman_core.vehicle import CameraSettings, Vehicle


class Policy(NamedTuple):
    """All of a camera that a change of parameters replaces."""

    settings: CameraSettings
    pipeline: Pipeline
    autoware_labels: list[int] | None


def load_policies(vehicle: Vehicle) -> dict[str, Policy]:
    """One model for each distinct `imgsz`."""
    # Streams give more frames a second, but each frame takes longer.
    streams = max(min(vehicle.node.threads or cores(), len(vehicle.cameras) // 2), 1)
    models = {
        imgsz: load_model(vehicle.node.model_copy(update={"imgsz": imgsz}), Load(count, streams))
        for imgsz, count in Counter(own.imgsz for own in vehicle.cameras.values()).items()
    }
    return {name: _policy(name, own, models[own.imgsz]) for name, own in vehicle.cameras.items()}


def revise_policies(
    policies: Mapping[str, Policy], vehicle: Vehicle, changed: Collection[str]
) -> dict[str, Policy]:
    """On the same models. A file is read again if its parameter is set, even to the same path."""
    revised = dict(policies)
    for name, own in vehicle.cameras.items():
        settings, pipeline, _ = policies[name]
        touched = {parameter.removeprefix(f"{name}.") for parameter in changed}
        if own != settings or touched & {"calibration", "mask"}:
            kept = None if "calibration" in touched else pipeline.calibration
            revised[name] = _policy(name, own, pipeline.model, kept)
    return revised


def _policy(
    name: str, settings: CameraSettings, model: Model, calibration: Calibration | None = None
) -> Policy:
    try:
        pipeline = Pipeline(model, settings, live=True, calibration=calibration)
    except DegmanError as error:
        raise DegmanError(f"{name}: {error}") from error
    return Policy(settings, pipeline, autoware_labels(settings, model.engine.spec.names))
