"""Label-free quality: how far detections on a degraded view agree with those on the clean one."""

from pathlib import Path

from degman_core import engines
from degman_core.engines.boxes import decode_boxes
from degman_core.engines.spec import Engine, Parts
from degman_core.frames.frame import Image
from degman_core.results import Detections

CONFIDENT = 0.5
DETECTED = 0.25
SAME_BOX = 0.5


def confident(detections: Detections) -> Detections:
    return detections.select(detections.confidence >= CONFIDENT)


def survivors(clean: Detections, degraded: Detections) -> tuple[int, int]:
    """How many of the clean view's confident detections survive, and how many there were."""
    found = confident(clean).found_in(degraded.select(degraded.confidence >= DETECTED), SAME_BOX)
    return int(found.sum()), len(found)


def detect_view(engine: Engine, view: Image, enhanced: bool = False) -> Detections:
    """Detections on a view that is already at the network's scale."""
    size = view.shape[1::-1]
    boxes = engine.spec.letterboxes(size, long_side=max(size))
    inputs = [box.pad(box.resize(view)) for box in boxes]
    engine.tune(inputs, enhanced, wait=True)
    return decode_boxes(engine.run(inputs, enhanced), engine.spec, boxes[-1], DETECTED, 0.7)


def plain_detector(detector: Path, device: str) -> Engine:
    return engines.open_engine(Parts(detector), device=device)
