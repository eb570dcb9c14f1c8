"""How far a degraded view is from its clean one, on one scale for every operator."""

import cv2
import numpy as np

from degman_core.degradations import fields
from degman_core.degradations.fields import Array

# Local contrast below this share of the full range counts as no structure.
_CONTRAST_FLOOR = 0.012
_BANDS = 3


def damage(clean: Array, degraded: Array) -> float:
    """0 for equal uint8 images, towards 1 where nothing of the clean one is left.

    It is the share of local structure that changed, over three octaves, plus a part for the change
    in tone and colour, which a detector minds less.
    """
    before, after = (fields.to_float(fields.luminance(image)) for image in (clean, degraded))
    changes = []
    for band in range(_BANDS):
        (before, detail_before), (after, detail_after) = _split(before), _split(after)
        window = 16 >> band
        changed = _local_mean(cv2.absdiff(detail_before, detail_after), window)
        present = _local_mean(np.abs(detail_before) + np.abs(detail_after), window)
        # Scaled so that a region that had little to lose still counts when it is lost.
        weight = present / (present + _CONTRAST_FLOOR)
        changes.append(np.sum(changed / (present + _CONTRAST_FLOOR)) / (weight.sum() + 1))
    structure = float(np.mean(changes))
    size = before.shape[::-1]
    coarse = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (clean, degraded))
    tone = min(float(cv2.absdiff(*coarse).mean()) / 255 * 0.7, 1.0)
    return 1 - (1 - structure) * (1 - tone)


def _split(grey: Array) -> tuple[Array, Array]:
    """The next pyramid level and the detail that it drops."""
    coarse = cv2.pyrDown(grey)
    return coarse, grey - cv2.pyrUp(coarse, dstsize=grey.shape[::-1])


def _local_mean(plane: Array, window: int) -> Array:
    size = (max(plane.shape[1] // window, 1), max(plane.shape[0] // window, 1))
    return cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
