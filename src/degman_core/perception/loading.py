"""Finding the weights that the settings name, and opening an engine for those that fit."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from degman_core.config import PipelineSettings
from degman_core.errors import DegmanError
from degman_core.models import weights
from degman_core.models.locate import locate_detector
from degman_core.runtime.bundle import locate_bundle, read_bundle
from degman_core.runtime.choice import ONE_CAMERA, Load, open_engine
from degman_core.runtime.spec import Engine, ModelFiles

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """An engine and the weights in it. Any number of pipelines can share one."""

    engine: Engine
    monitor: weights.WeightFile
    enhancer: weights.WeightFile | None


def load_model(settings: PipelineSettings, load: Load = ONE_CAMERA) -> Model:
    files = find_model_files(settings)
    engine = open_engine(files, settings, load)
    logger.info("Running with %s", engine.description)
    _explain_fit(settings, files, engine)
    if not engine.spec.soiling:
        logger.warning(
            "The monitor %s has no soiling map, and misses much real dirt. Train it again, or "
            "leave monitor at 'auto'.",
            settings.monitor,
        )
    enhancer = files.enhancer if engine.spec.enhancer else None
    return Model(engine, files.monitors[engine.spec.monitor or 0], enhancer)


def with_absolute_paths(settings: PipelineSettings) -> PipelineSettings:
    """For another process, whose working and models folders may differ."""
    names = ("monitor", "enhancer", "calibration", "mask", "int8_data")
    given = {name: getattr(settings, name) for name in names}
    paths = {name: Path(value) for name, value in given.items() if value not in ("", "auto")}
    if settings.has_detector:
        paths["detector"] = locate_bundle(settings.detector) or locate_detector(settings.detector)
    return settings.model_copy(
        update={name: str(path.expanduser().resolve()) for name, path in paths.items()}
    )


def find_model_files(settings: PipelineSettings) -> ModelFiles:
    if settings.has_detector and (folder := locate_bundle(settings.detector)):
        return _bundled(folder, settings)
    detector = locate_detector(settings.detector) if settings.has_detector else None
    monitors = [Path(settings.monitor)]
    if settings.monitor == "auto":
        monitors = [weights.SHARED_MONITOR, weights.AUXILIARY_MONITOR][0 if detector else 1 :]
    enhancer = None
    # With `enhance` off it is in the engine all the same, so that one engine serves every mode.
    if detector:
        path = weights.SHIPPED_ENHANCER if settings.enhancer == "auto" else Path(settings.enhancer)
        enhancer = weights.WeightFile.load(path, "enhancer")
    return ModelFiles(
        detector,
        tuple(weights.WeightFile.load(path, "monitor") for path in monitors),
        enhancer,
        size=settings.imgsz,
    )


def _bundled(folder: Path, settings: PipelineSettings) -> ModelFiles:
    files = read_bundle(folder)
    fixed: dict[str, Any] = {"monitor": {"auto"}, "enhancer": {"auto"}, "imgsz": {0, files.size}}
    for name, allowed in fixed.items():
        if getattr(settings, name) not in allowed:
            raise DegmanError(f"a bundle fixes {name}; give that setting to `degman build` instead")
    return files


def _explain_fit(settings: PipelineSettings, files: ModelFiles, engine: Engine) -> None:
    option = f"--detector {settings.detector}"
    missing = []
    if engine.spec.monitor:
        missing.append(
            f"the auxiliary monitor takes over (`degman train monitor IMAGES {option}` trains one)"
        )
    if files.enhancer and not engine.spec.enhancer and settings.enhance != "off":
        remedy = f"`degman train enhancer --clear IMAGES {option}` trains one"
        if settings.enhancer != "auto":
            raise DegmanError(
                f"the enhancer does not fit the detector {settings.detector}; {remedy}"
            )
        missing.append(f"only the picture is repaired ({remedy})")
    if missing and files.detector:
        logger.warning("The shipped weights are for yolo11n.pt, so %s.", " and ".join(missing))
