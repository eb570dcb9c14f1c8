"""One frame in; detections, S_deg and a level out."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from degman_core.config import DETECTOR, FALSE_ALARM_RATE, PipelineSettings, validated
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image, check_image
from degman_core.perception.calibration import Calibration
from degman_core.perception.fitting import Footage, fit_calibration
from degman_core.perception.levels import Reading, level_and_regime
from degman_core.perception.loading import Model, load_model
from degman_core.perception.mount import Mount
from degman_core.perception.repair import Repair, equalise, repair_for
from degman_core.perception.scheduling import Job, Pass, Scheduler, run_together
from degman_core.results import Detections, Result
from degman_core.runtime.accuracy import self_test
from degman_core.runtime.boxes import decode_boxes
from degman_core.runtime.choice import ONE_CAMERA, Load


class Pipeline:
    """A frame's result depends on that frame alone. Call it from one thread at a time."""

    def __init__(
        self,
        model: Model,
        settings: PipelineSettings,
        live: bool = False,
        calibration: Calibration | None = None,
    ) -> None:
        """Pipelines can share a model. A `live` one never waits for a faster engine's build."""
        self.model, self.engine, self.settings = model, model.engine, settings
        self._mount = Mount(settings.rotate, settings.mask)
        self._classes = _class_ids(settings.classes, model.engine.spec.names)
        self._default = self._calibration = Calibration.default(model.monitor)
        if calibration or settings.calibration:
            self.calibration = calibration or Calibration.load(settings.calibration)
        self._scheduler = Scheduler(model.engine, live)

    @classmethod
    def load(cls, detector: str | Path | None = DETECTOR, **settings: Any) -> "Pipeline":
        """Keywords are the fields of `PipelineSettings`. With no detector, it only monitors."""
        values = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in settings.items()
        }
        return cls.from_settings(validated(PipelineSettings, {"detector": str(detector), **values}))

    @classmethod
    def from_settings(cls, settings: PipelineSettings, load: Load = ONE_CAMERA) -> "Pipeline":
        return cls(load_model(settings, load), settings)

    @property
    def has_detector(self) -> bool:
        return self.engine.spec.head is not None

    @property
    def calibration(self) -> Calibration:
        return self._calibration

    @calibration.setter
    def calibration(self, calibration: Calibration) -> None:
        calibration.check_fits(self.model.monitor, self.engine.spec.size, not self.settings.imgsz)
        self._calibration = calibration

    def self_test(self) -> None:
        """Raise unless the engine agrees with the FP32 reference on known pictures."""
        self_test(self.engine)

    def __call__(self, bgr: Image) -> Result:
        """Score one uint8 H x W x 3 BGR frame of any size."""
        job = self.prepare(bgr)
        return self.judge(job, *run_together([job]))

    def read(self, bgr: Image) -> Reading:
        """What the monitor makes of a frame, before any calibration."""
        job = self.prepare(bgr, detect=False)
        return self._reading(job, *run_together([job]))

    def prepare(self, bgr: Image, detect: bool = True) -> Job:
        """The first stage of a call. It touches no state, so any thread may run it."""
        check_image(bgr)
        prepared = self._mount.prepare(self.engine.spec, bgr)
        return Job(
            self._scheduler, prepared, self.settings.confidence, detect and self.has_detector
        )

    def judge(self, job: Job, first: Pass) -> Result:
        """The last stage of a call, on what `run_together` gave for the frame."""
        settings, reading, mount = self.settings, self._reading(job, first), self._mount
        usual = self._default.conditions[0]
        unusual = usual.ratio(reading) > 1
        repair = repair_for(settings.enhance, self.model.enhancer, reading, unusual)
        found = self._detect(job, first, repair) if job.detect else Detections.empty()
        condition = self._calibration.condition_for(reading, usual)
        s_deg, threshold = condition.s_deg(reading), condition.threshold
        soiling = reading.soiling
        level, regime = level_and_regime(reading, unusual, s_deg > threshold, settings)
        return Result(
            found,
            s_deg,
            threshold,
            level,
            regime,
            reading.retention,
            job.detect and any(repair),
            bool(reading.blank),
            reading.embedding,
            mount.restore_map(soiling.map) if soiling else None,
            soiling.share if soiling else None,
            reading.thumbnail,
            job.detect,
        )

    def calibrate(
        self,
        clean_frames: Iterable[Image] | Mapping[str, Iterable[Image]],
        false_alarm_rate: float = FALSE_ALARM_RATE,
    ) -> Calibration:
        """Fit this pipeline to a healthy camera. A mapping names several conditions."""
        named = clean_frames if isinstance(clean_frames, Mapping) else {"clean": clean_frames}
        footage = {name: Footage(self.read).extend(frames) for name, frames in named.items()}
        self.calibration = fit_calibration(self.model, self.settings, footage, false_alarm_rate)
        return self.calibration

    def _detect(self, job: Job, first: Pass, repair: Repair) -> Detections:
        repaired = self._mount.repainted(job.prepared, equalise).inputs if repair.picture else None
        outputs = job.scheduler.complete(job, first, repair.features, repaired)
        spec, box, iou = self.engine.spec, job.prepared.letterbox, self.settings.iou
        found = decode_boxes(outputs, spec, box, job.confidence, iou, self._classes)
        return self._mount.restore_boxes(found, box.frame)

    def _reading(self, job: Job, first: Pass) -> Reading:
        regimes = self.model.monitor.about["architecture"]["regimes"]
        return Reading.of(first.outputs, job.prepared, regimes, self._mount)


def _class_ids(wanted: tuple[str, ...], names: tuple[str, ...]) -> list[int]:
    keep, known = ([name.casefold() for name in group] for group in (wanted, names))
    if names and (unknown := [name for name in wanted if name.casefold() not in known]):
        raise DegmanError(f"the detector has no class '{unknown[0]}'; it has: {', '.join(names)}")
    return [class_id for class_id, name in enumerate(known) if name in keep]
