"""One frame in; detections, S_deg and a level out."""

import copy
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from degman_core.config import DETECTOR, FALSE_ALARM_RATE, PipelineSettings, validated
from degman_core.errors import DegmanError, InferenceError
from degman_core.frames.frame import Image, check_image
from degman_core.perception.blank_frames import blank_regime
from degman_core.perception.calibration import Calibration, Sample
from degman_core.perception.loading import explain_fit, find_model_files
from degman_core.results import Result, State
from degman_core.runtime.accuracy import self_test
from degman_core.runtime.boxes import decode_boxes
from degman_core.runtime.choice import open_engine
from degman_core.runtime.spec import Engine, ModelFiles, Outputs, Prepared, Size

logger = logging.getLogger(__name__)

# A shape that comes this many times in a row is a camera's, and worth an engine of its own.
_FRAMES_BEFORE_TUNING = 30
# Real frames that keep more than this had nothing to win back, and repair only disturbed them.
_MOST_RETENTION_TO_REPAIR = 0.85


class Pipeline:
    """A frame's result depends on that frame alone. Call it from one thread at a time."""

    def __init__(self, settings: PipelineSettings, files: ModelFiles, engine: Engine) -> None:
        self.settings, self.engine = settings, engine
        self.monitor = files.monitors[engine.spec.monitor or 0]
        self._regimes = self.monitor.about["architecture"]["regimes"]
        self._default = self._calibration = Calibration.default(self.monitor)
        self._repairs = (
            files.enhancer.about["regimes"] if files.enhancer and engine.spec.enhancer else []
        )
        # These only decide how fast the next result comes, never what it is.
        self._expect_repair = settings.enhance == "on"
        self._streak: tuple[Size | None, int] = (None, 0)
        self._waits_for_tuning = True
        if settings.calibration:
            self.calibration = Calibration.load(settings.calibration)

    @classmethod
    def load(cls, detector: str | Path | None = DETECTOR, **settings: Any) -> "Pipeline":
        """Keywords are the fields of `PipelineSettings`. With no detector, it only monitors."""
        values = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in settings.items()
        }
        return cls.from_settings(validated(PipelineSettings, {"detector": str(detector), **values}))

    @classmethod
    def from_settings(
        cls, settings: PipelineSettings, cameras: int = 1, detect: bool = True
    ) -> "Pipeline":
        """On a GPU, the frames of this many cameras can share one pass: see `run_together`.

        Without `detect` it gives the same scores and no boxes, several times as fast.
        """
        if not detect:
            precision = "auto" if settings.precision == "int8" else settings.precision
            settings = settings.model_copy(update={"enhance": "off", "precision": precision})
        files = replace(find_model_files(settings), detect=detect)
        engine = open_engine(files, settings, cameras)
        logger.info("Running with %s", engine.description)
        explain_fit(settings, files, engine)
        return cls(settings, files, engine)

    @property
    def has_detector(self) -> bool:
        return self.engine.spec.head is not None

    @property
    def calibration(self) -> Calibration:
        return self._calibration

    @calibration.setter
    def calibration(self, calibration: Calibration) -> None:
        if calibration.monitor != self.monitor.identity:
            raise DegmanError(
                f"the calibration was made for another monitor ({calibration.monitor}, not "
                f"{self.monitor.identity}); run `degman calibrate` again with this detector"
            )
        if any(
            len(c.prototype) != len(self.monitor.tensors["prototype"])
            for c in calibration.conditions
        ):
            raise DegmanError("the calibration is damaged: a prototype has the wrong length")
        self._calibration = calibration

    def for_camera(self) -> "Pipeline":
        """A pipeline that shares this one's engine, and takes a calibration of its own."""
        twin = copy.copy(self)
        # No camera may hold up the others while its engine compiles.
        twin._streak, twin._waits_for_tuning = (None, 0), False
        return twin

    def self_test(self) -> None:
        """Raise unless the engine agrees with the FP32 reference on known pictures."""
        self_test(self.engine)

    def __call__(self, bgr: Image) -> Result:
        """Score one uint8 H x W x 3 BGR frame of any size."""
        prepared = self.prepare(bgr)
        return self.judge(prepared, *run_together([(self, prepared)]))

    def prepare(self, bgr: Image) -> Prepared:
        """The first stage of a call. It touches no state, so any thread may run it."""
        check_image(bgr)
        return self.engine.spec.prepare(bgr)

    def judge(self, prepared: Prepared, outputs: Outputs) -> Result:
        """The last stage of a call, on what `run_together` gave for the frame."""
        _check_finite(outputs)
        settings, blank = self.settings, blank_regime(prepared.content)
        embedding = outputs["embedding"].copy()
        retention = 0.0 if blank else float(outputs["retention"])
        regime = blank or self._regimes[outputs["regime_logits"].argmax()]
        # Both variants of the graph hold the monitor, so a right guess needs one pass.
        repair = self._wants_repair(embedding, regime, retention, bool(blank))
        if repair != self._expect_repair:
            self._expect_repair = repair
            (outputs,) = self.engine.run([prepared.inputs], repair, settings.confidence)
            _check_finite(outputs)

        s_deg, threshold = self._calibration.score(embedding)
        if not blank and s_deg <= threshold:
            level, regime = State.NOMINAL, State.NOMINAL.value
        else:
            level = (
                State.UNSAFE if blank or retention < settings.retention_floor else State.DEGRADED
            )
        detections = decode_boxes(
            outputs, self.engine.spec, prepared.letterbox, settings.confidence, settings.iou
        )
        return Result(
            detections, s_deg, threshold, level, regime, retention, repair, bool(blank), embedding
        )

    def calibrate(
        self,
        clean_frames: Iterable[Image] | Mapping[str, Iterable[Image]],
        false_alarm_rate: float = FALSE_ALARM_RATE,
    ) -> Calibration:
        """Fit this pipeline to a healthy camera. A mapping names several conditions."""
        footage = clean_frames if isinstance(clean_frames, Mapping) else {"clean": clean_frames}
        samples = {
            name: (Sample.of(frame, self(frame)) for frame in frames)
            for name, frames in footage.items()
        }
        self.calibration = Calibration.fit(self.monitor, samples, false_alarm_rate)
        return self.calibration

    def _wants_repair(self, embedding: Any, regime: str, retention: float, blank: bool) -> bool:
        if self.settings.enhance != "auto":
            return self.settings.enhance == "on"
        # By the default calibration: a camera that is calibrated for the night is still dark.
        s_deg, threshold = self._default.score(embedding)
        harmed = s_deg > threshold and retention < _MOST_RETENTION_TO_REPAIR
        return harmed and not blank and regime in self._repairs

    def _tune_if_steady(self, size: Size) -> None:
        last, count = self._streak
        self._streak = (size, count + 1 if size == last else 1)
        wait = last is None and self._waits_for_tuning
        if wait or self._streak[1] >= _FRAMES_BEFORE_TUNING:
            self.engine.tune(size, self._expect_repair, wait)


def run_together(frames: Sequence[tuple[Pipeline, Prepared]]) -> list[Outputs]:
    """Outputs for one frame of each pipeline. They share an engine, and passes where they can."""
    engine, groups = frames[0][0].engine, defaultdict(list)
    confidence = min(pipeline.settings.confidence for pipeline, _ in frames)
    for index, (pipeline, prepared) in enumerate(frames):
        pipeline._tune_if_steady(prepared.size)
        groups[prepared.size, pipeline._expect_repair].append(index)
    found: dict[int, Outputs] = {}
    for (_, enhanced), group in groups.items():
        for start in range(0, len(group), engine.batch):
            batch = group[start : start + engine.batch]
            outputs = engine.run([frames[index][1].inputs for index in batch], enhanced, confidence)
            # The next pass may reuse the engine's buffers.
            found |= dict(zip(batch, copy.deepcopy(outputs), strict=True))
    return [found[index] for index in range(len(frames))]


def _check_finite(outputs: Outputs) -> None:
    for name, values in outputs.items():
        if not np.isfinite(values).all():
            raise InferenceError(f"inference returned NaN or infinity in {name}")
