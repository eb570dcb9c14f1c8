"""The settings of `degman_core.config` as flat command-line options."""

from typing import Annotated

from cyclopts import Parameter

from degman_core.config import GateSettings, PipelineSettings, SourceSettings

PipelineOptions = Annotated[PipelineSettings, Parameter(name="*", group="Pipeline")]
GateOptions = Annotated[GateSettings, Parameter(name="*", group="Gate")]
SourceOptions = Annotated[SourceSettings, Parameter(name="*", group="Source")]

PIPELINE, GATE, SOURCE = PipelineSettings(), GateSettings(), SourceSettings()
