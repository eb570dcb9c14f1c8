"""What the pages share. Each is one file with no scripts, which loads nothing."""

import base64
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.report.annotate import draw_boxes, draw_soiling
from degman_core.report.timeline import clock
from degman_core.results import Result
from degman_core.storage import as_text, atomic_write

PICTURE_BYTES = 36_000
_PICTURE_SIDE, _JPEG_QUALITIES = 560, (75, 55, 35, 20, 8)


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("degman_core.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # It costs more than it saves on a page that is rendered once.
        optimized=False,
    )
    environment.filters |= {"clock": clock, "base64": lambda data: base64.b64encode(data).decode()}
    with atomic_write(path) as scratch:
        scratch.write_text(as_text(environment.get_template(template).render(values)), "utf-8")


def small_jpeg(image: Image, result: Result | None, most_bytes: int = PICTURE_BYTES) -> bytes:
    """With the result's soiling map and boxes."""
    size = image.shape[1], image.shape[0]
    side = round(_PICTURE_SIDE * (most_bytes / PICTURE_BYTES) ** 0.4)
    small = Letterbox.fit(size, side).content
    canvas = cv2.resize(image, small, interpolation=cv2.INTER_AREA)
    if result is not None:
        found, gain = result.detections, np.float32(side / max(size))
        draw_soiling(canvas, result.soiling, scale=0.5)
        draw_boxes(canvas, replace(found, xyxy=found.xyxy * gain), scale=0.5)
    for quality in _JPEG_QUALITIES:
        jpeg = cv2.imencode(".jpg", canvas, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        if len(jpeg) <= most_bytes:
            break
    return jpeg.tobytes()
