"""Box labels in Ultralytics' layout. Its own loader is not used, as it rewrites users' JPEGs."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from degman_core.errors import DegmanError


def read_labels(image: Path) -> NDArray[Any]:
    """A row for each box: its class, then xyxy as shares of the image's size."""
    before, found, after = str(image.absolute()).rpartition("/images/")
    path = Path(f"{before}/labels/{after}" if found else after).with_suffix(".txt")
    boxes = []
    try:
        for line in path.read_text("utf-8-sig").splitlines() if path.exists() else ():
            if values := [float(value) for value in line.split()]:
                points = np.reshape(values[1:], (-1, 2))
                # Two points are a centre and a size; more are a polygon.
                if len(points) == 2:
                    points = points[0] + np.outer([-0.5, 0.5], points[1])
                boxes.append([values[0], *points.min(0), *points.max(0)])
    except ValueError as error:
        raise DegmanError(f"{path} is not a label file: {error}") from error
    return np.reshape(boxes, (-1, 5))
