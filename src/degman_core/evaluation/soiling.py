"""The soiling map against a folder of masks."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from degman_core.errors import DegmanError
from degman_core.evaluation.statistics import Array, bootstrap, share_with_interval, table
from degman_core.frames.files import list_images, read_image
from degman_core.frames.frame import Frame
from degman_core.perception.pipeline import Pipeline
from degman_core.perception.soiling import SOILED

_SHARES = (0.1, 0.6)


def _read_mask(path: Path) -> Array:
    """Whatever is not black is soiled: class numbers and colours, but not a JPEG's ringing."""
    values = read_image(path).max(2)
    return np.asarray(values > values.max() // 8)


def soiling_report(pipeline: Pipeline, frames: Iterable[Frame], folder: Path) -> str:
    """Of the frames whose name, but for its suffix, is that of a mask."""
    if not pipeline.engine.spec.soiling:
        raise DegmanError("this monitor has no soiling map to score against the masks")
    masks = {path.stem: path for path in list_images(folder)}
    rows = []
    for frame in frames:
        if frame.image is not None and (path := masks.get(Path(frame.name or "").stem)):
            truth, result = _read_mask(path), pipeline(frame.image)
            found = cv2.resize(np.asarray(result.soiling), truth.shape[::-1]) > SOILED
            shares = ((truth & found).mean(), (truth | found).mean(), truth.mean())
            rows.append((*shares, result.level != "nominal", result.level == "unsafe"))
    if not rows:
        raise DegmanError(f"no mask in {folder} has the name of one of the images")
    shared, either, soiled, flagged, unsafe = np.array(rows).T

    def iou(drawn: Array) -> float:
        return float(shared[drawn].sum() / total) if (total := either[drawn].sum()) else 1.0

    low, high = bootstrap(iou, len(rows), 1000)
    groups = {"None": soiled == 0} | {f"{least:.0%} or more": soiled >= least for least in _SHARES}
    levels = [
        [name, share_with_interval(flagged[chosen] > 0), int(unsafe[chosen].sum())]
        for name, chosen in groups.items()
        if chosen.any()
    ]
    return (
        f"IoU {iou(np.arange(len(rows))):.2f} ({low:.2f} to {high:.2f}), "
        f"pooled over {len(rows)} frames.\n\n" + table(["Soiled", "Not nominal", "Unsafe"], levels)
    )
