"""Drawing boxes and the gate's state on a frame."""

import cv2
import numpy as np

from degman_core.camera.gate import Verdict
from degman_core.frames.frame import Image
from degman_core.results import Detections, State
from degman_core.watch import Scored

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
        draw_boxes(canvas, result.detections, scale)
        reading = f"S_deg {result.s_deg:.2f} / {result.threshold:.2f}  {result.regime}"
        reading += f"  retention {result.retention:.2f}"
        reading += "  enhanced" * result.enhanced
    below = _label(canvas, headline(verdict), (0, 0), 1.3 * scale, STATE_COLOURS[verdict.state])
    _label(canvas, reading, (0, below), scale, (40, 40, 40), above=False)
    return canvas


def draw_boxes(canvas: Image, detections: Detections, scale: float) -> None:
    for (left, top, right, bottom), confidence, class_id, name in detections:
        colour = _BOX_COLOURS[class_id % len(_BOX_COLOURS)]
        cv2.rectangle(
            canvas,
            (int(left), int(top)),
            (int(right), int(bottom)),
            colour,
            max(round(3 * scale), 1),
        )
        _label(canvas, f"{name} {confidence:.2f}", (int(left), int(top)), 0.8 * scale, colour)


def _label(
    canvas: Image,
    text: str,
    corner: tuple[int, int],
    scale: float,
    colour: tuple[int, int, int],
    above: bool = True,
) -> int:
    """White text on a coloured plate, kept inside the top edge. Returns the plate's lower edge."""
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
