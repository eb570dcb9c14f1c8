"""The detections that training compares, in place of labels."""

from pathlib import Path
from typing import Literal

from degman_core.config import NMS_IOU, EngineSettings
from degman_core.frames.frame import Image
from degman_core.machine import cores
from degman_core.results import Detections
from degman_core.runtime.boxes import decode_boxes
from degman_core.runtime.choice import open_engine
from degman_core.runtime.spec import Engine, ModelFiles, Variant
from degman_core.survival import DETECTED


def detect_view(
    engine: Engine, view: Image, enhanced: bool = False, confidence: float = DETECTED
) -> Detections:
    """Detections on a view that is already at the network's scale."""
    prepared = engine.spec.prepare(view, long_side=max(view.shape[:2]))
    engine.tune(prepared.size, wait=True)
    (outputs,) = engine.run(
        [prepared.inputs], Variant.ENHANCED if enhanced else Variant.PLAIN, confidence
    )
    return decode_boxes(outputs, engine.spec, prepared.letterbox, confidence, NMS_IOU)


def plain_detector(detector: Path, device: str) -> Engine:
    """In FP32, so that labels do not depend on the machine."""
    backend: Literal["openvino", "torch"] = "openvino" if device == "cpu" else "torch"
    settings = EngineSettings(backend=backend, device=device, precision="fp32", threads=cores())
    return open_engine(ModelFiles(detector), settings)
