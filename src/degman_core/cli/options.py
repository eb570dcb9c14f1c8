"""The settings of `degman_core.config` as flat command-line options."""

import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from degman_core.config import AutowareSettings, GateSettings, PipelineSettings, SourceSettings
from degman_core.errors import DegmanError
from degman_core.frames.frame import check_size

PipelineOptions = Annotated[PipelineSettings, Parameter(name="*", group="Pipeline")]
GateOptions = Annotated[GateSettings, Parameter(name="*", group="Gate")]
AutowareOptions = Annotated[AutowareSettings, Parameter(name="*", group="Autoware, with --bag")]
SourceOptions = Annotated[SourceSettings, Parameter(name="*", group="Source")]


def _not_a_folder(_: type, path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give the name of a file.")


def parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)):
        raise DegmanError(f"a size is WIDTHxHEIGHT, such as 1280x720, not '{text}'")
    width, height = map(int, match.groups())
    check_size(width, height)
    return width, height


OutputFile = Annotated[Path, Parameter(validator=_not_a_folder)]

PIPELINE, GATE, SOURCE = PipelineSettings(), GateSettings(), SourceSettings()
AUTOWARE = AutowareSettings()
