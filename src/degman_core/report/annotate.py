"""Drawing the soiling map, the boxes and the gate's state on a frame."""

import cv2
import numpy as np
from numpy.typing import NDArray

from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored
from degman_core.frames.frame import Image
from degman_core.perception.soiling import SOILED
from degman_core.results import Detections, State
from degman_core.storage import as_text

# BGR.
STATE_COLOURS = {
    State.NOMINAL: (70, 150, 40),
    State.DEGRADED: (0, 135, 220),
    State.UNSAFE: (45, 45, 205),
    State.STALE: (110, 110, 110),
}
_BOX_COLOURS = (
    (230, 110, 20),
    (160, 40, 190),
    (140, 150, 0),
    (30, 90, 230),
    (190, 60, 100),
    (40, 140, 90),
)
# Magenta, which neither dirt nor roads have.
_SOILING_COLOUR, _SOILING_OPACITY = (255, 0, 255), 0.25
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_BLANK_SHAPE = (360, 640, 3)


def headline(verdict: Verdict) -> str:
    return verdict.state.upper() + (f": {verdict.cause}" if verdict.cause else "")


def annotate(scored: Scored, verdict: Verdict) -> Image:
    image, result = scored.frame.image, scored.result
    canvas = np.zeros(_BLANK_SHAPE, np.uint8) if image is None else image.copy()
    scale = max(canvas.shape[1] / 1800, 0.4)
    reading = scored.error or ""
    if result is not None:
        draw_soiling(canvas, result.soiling, scale)
        draw_boxes(canvas, result.detections, scale)
        reading = f"S_deg {result.s_deg:.2f} / {result.threshold:.2f}  {result.regime}"
        reading += f"  retention {result.retention:.2f}"
        reading += f"  {result.soiled_share:.0%} soiled" if result.soiled_share else ""
        reading += "  needs cleaning" * scored.needs_cleaning + "  enhanced" * result.enhanced
    below = _label(canvas, headline(verdict), (0, 0), 1.3 * scale, STATE_COLOURS[verdict.state])
    _label(canvas, reading, (0, below), scale, (40, 40, 40), above=False)
    return canvas


def draw_soiling(canvas: Image, soiling: NDArray[np.float32] | None, scale: float) -> None:
    """An outline and a light tint, so that the dirt itself still shows."""
    if soiling is None or soiling.max() <= SOILED:
        return
    levels = cv2.resize(cv2.convertScaleAbs(soiling, alpha=255), canvas.shape[1::-1])
    soiled = (levels > 255 * SOILED).view(np.uint8)
    tint = np.column_stack([np.eye(3), _SOILING_COLOUR])
    tint *= [*[1 - _SOILING_OPACITY] * 3, _SOILING_OPACITY]
    cv2.copyTo(cv2.transform(canvas, tint), soiled, canvas)
    outlines, _ = cv2.findContours(soiled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.polylines(canvas, outlines, True, _SOILING_COLOUR, max(round(3 * scale), 2))


def draw_boxes(canvas: Image, detections: Detections, scale: float) -> None:
    for (xyxy, confidence, class_id, name), track in zip(
        detections, detections.identities(), strict=True
    ):
        left, top, right, bottom = map(int, xyxy)
        colour = _BOX_COLOURS[class_id % len(_BOX_COLOURS)]
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, max(round(3 * scale), 2))
        text = f"{name} {confidence:.2f}" if track is None else f"#{track} {name} {confidence:.2f}"
        _label(canvas, text, (left, top), 0.8 * scale, colour)


def _label(
    canvas: Image,
    text: str,
    corner: tuple[int, int],
    scale: float,
    colour: tuple[int, int, int],
    above: bool = True,
) -> int:
    """White text on a coloured plate, kept inside the top edge. Returns the plate's lower edge."""
    # OpenCV crashes on text that is not valid UTF-8.
    text = as_text(text)
    (width, height), margin = cv2.getTextSize(text, _FONT, scale, 1)
    plate = height + 2 * margin
    left, top = corner[0], max(corner[1] - plate * above, 0)
    cv2.rectangle(canvas, (left, top), (left + width + 2 * margin, top + plate), colour, cv2.FILLED)
    cv2.putText(
        canvas,
        text,
        (left + margin, top + plate - margin),
        _FONT,
        scale,
        (255, 255, 255),
        1,
        cv2.LINE_AA,
    )
    return top + plate
