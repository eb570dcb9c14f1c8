"""The settings of `degman_core.config` as flat command-line options."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from degman_core.config import GateSettings, PipelineSettings, SourceSettings

PipelineOptions = Annotated[PipelineSettings, Parameter(name="*", group="Pipeline")]
GateOptions = Annotated[GateSettings, Parameter(name="*", group="Gate")]
SourceOptions = Annotated[SourceSettings, Parameter(name="*", group="Source")]


def _not_a_folder(_: type, path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give the name of a file.")


OutputFile = Annotated[Path, Parameter(validator=_not_a_folder)]

PIPELINE, GATE, SOURCE = PipelineSettings(), GateSettings(), SourceSettings()
