"""The settings that each camera of a scan gets."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from degman_core.config import (
    EngineSettings,
    FrameSettings,
    GateSettings,
    PipelineSettings,
    Settings,
    SourceSettings,
    validated,
)
from degman_core.perception.loading import Model, load_model, with_absolute_paths
from degman_core.perception.pipeline import Pipeline
from degman_core.runtime.choice import Load
from degman_core.vehicle import Vehicle

Part = TypeVar("Part", bound=Settings)


class Setup(NamedTuple):
    pipeline: PipelineSettings
    gate: GateSettings
    reading: SourceSettings

    def over(self, config: Settings | None) -> "Setup":
        """What the command line did not set comes from the config. Paths become absolute."""
        # The vehicle's engine need not run on this machine.
        values = config.model_dump(exclude={*EngineSettings.model_fields}) if config else {}

        def merge(given: Part) -> Part:
            kind = type(given)
            known = {name: value for name, value in values.items() if name in kind.model_fields}
            return validated(kind, known | given.model_dump(exclude_unset=True))

        return Setup(
            with_absolute_paths(merge(self.pipeline)), merge(self.gate), merge(self.reading)
        )


@dataclass(frozen=True)
class Setups:
    # By the config's name for a camera. "" is for those that it does not name.
    by_name: dict[str, Setup]
    vehicle: Vehicle | None = None

    @classmethod
    def of(cls, given: Setup, config: Path | None) -> "Setups":
        if config is None:
            return cls({"": given.over(None)})
        vehicle = Vehicle.load(config)
        blocks = {"": vehicle.node, **vehicle.cameras}
        return cls({name: given.over(block) for name, block in blocks.items()}, vehicle)

    @property
    def usual(self) -> Setup:
        return self.by_name[""]

    def name_for(self, recording: str, topic: str, alone: bool) -> str:
        """A recording's path names a camera only if that is `alone` in it."""
        if self.vehicle is None:
            return ""
        named = self.vehicle.camera_at(topic) if topic else None
        return named or (self.vehicle.camera_at(recording) if alone else None) or ""


def load_pipeline(settings: PipelineSettings, threads: int) -> Pipeline:
    """Those that differ only in how they judge a frame share an engine."""
    shared = settings.model_dump(exclude={*FrameSettings.model_fields} - {"imgsz"})
    return Pipeline(_model(PipelineSettings(**shared | {"threads": threads})), settings)


@lru_cache(4)
def _model(settings: PipelineSettings) -> Model:
    return load_model(settings, Load(streams=max(settings.threads, 1)))


unload = _model.cache_clear
