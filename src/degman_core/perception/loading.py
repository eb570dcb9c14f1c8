"""Finding the weights that the settings name, and saying which of them fit."""

import logging
from pathlib import Path

from degman_core.config import PipelineSettings
from degman_core.errors import DegmanError
from degman_core.models import weights
from degman_core.models.locate import locate_detector
from degman_core.runtime.spec import Engine, ModelFiles

logger = logging.getLogger(__name__)


def with_absolute_paths(settings: PipelineSettings) -> PipelineSettings:
    """For another process, whose working and models folders may differ."""
    names = ("monitor", "enhancer", "calibration", "int8_data")
    given = {name: getattr(settings, name) for name in names}
    paths = {name: Path(value) for name, value in given.items() if value not in ("", "auto")}
    if settings.has_detector:
        paths["detector"] = locate_detector(settings.detector)
    return settings.model_copy(
        update={name: str(path.expanduser().resolve()) for name, path in paths.items()}
    )


def find_model_files(settings: PipelineSettings) -> ModelFiles:
    detector = locate_detector(settings.detector) if settings.has_detector else None
    monitors = [Path(settings.monitor)]
    if settings.monitor == "auto":
        monitors = [weights.SHARED_MONITOR, weights.AUXILIARY_MONITOR][0 if detector else 1 :]
    enhancer = None
    if settings.enhance != "off":
        path = weights.SHIPPED_ENHANCER if settings.enhancer == "auto" else Path(settings.enhancer)
        enhancer = weights.WeightFile.load(path, "enhancer")
    return ModelFiles(
        detector, tuple(weights.WeightFile.load(path, "monitor") for path in monitors), enhancer
    )


def explain_fit(settings: PipelineSettings, files: ModelFiles, engine: Engine) -> None:
    option = f"--detector {settings.detector}"
    missing = []
    if engine.spec.monitor:
        missing.append(
            f"the auxiliary monitor takes over (`degman train monitor IMAGES {option}` trains one)"
        )
    if files.enhancer and not engine.spec.enhancer:
        remedy = f"`degman train enhancer --clear IMAGES {option}` trains one"
        if settings.enhance == "on" or settings.enhancer != "auto":
            raise DegmanError(
                f"the enhancer does not fit the detector {settings.detector}; {remedy}"
            )
        missing.append(f"the enhancer stays off ({remedy})")
    if missing and files.detector:
        logger.warning("The shipped weights are for yolo11n.pt, so %s.", " and ".join(missing))
