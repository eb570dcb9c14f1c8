"""Labelled training views, in which objects are as small as they are on a road."""

import cv2
import numpy as np
from numpy.random import Generator

from degman_core.degradations import fields
from degman_core.degradations.fields import Array
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.training.enhancer.labels import MOST_LABELS, LabelledPool
from degman_core.training.views import Shot, ViewSize

# A box that a crop cuts down further than this is no longer its object.
_LEAST_VISIBLE = 0.3


def crop(
    example: tuple[Image, Array], size: tuple[int, int], long_side: float, rng: Generator
) -> tuple[Image, Array]:
    """Part of an image that is scaled to `long_side`, or to cover `size`, with labels in pixels."""
    image, labels = example
    whole = np.array(image.shape[1::-1])
    gain = max(long_side / whole.max(), *np.divide(size, whole))
    part = np.clip(np.divide(size, gain).round().astype(int), 1, whole)
    corner = rng.integers(whole - part + 1)
    if len(labels) and rng.random() < 0.75:
        # Most of a road picture is sky and tarmac, so most crops hold the middle of an object.
        middle = labels[rng.integers(len(labels)), :4].reshape(2, 2).mean(0) * whole
        corner = np.clip(middle - part * rng.random(2), 0, whole - part).astype(int)
    (left, top), (right, bottom) = corner, corner + part
    # Cameras' frames are shrunk for the network without averaging, and so are half of these.
    method = cv2.INTER_AREA if gain < 1 and rng.random() < 0.5 else cv2.INTER_LINEAR
    view = cv2.resize(image[top:bottom, left:right], size, interpolation=method)
    corners = (labels[:, :4].reshape(-1, 2, 2) * whole - corner) / part * size
    inside = corners.clip(0, size)
    labels = np.c_[inside.reshape(-1, 4), labels[:, 4:]]
    labels = labels[
        np.diff(inside, axis=1).prod((1, 2))
        > _LEAST_VISIBLE * np.diff(corners, axis=1).prod((1, 2))
    ]
    if rng.random() < 0.5:
        view, labels[:, [0, 2]] = cv2.flip(view, 1), size[0] - labels[:, [2, 0]]
    return view, labels


def scene(
    pool: LabelledPool, size: ViewSize, long_side: int, distant: bool, rng: Generator
) -> tuple[Shot, Array]:
    """One image at the network's scale or, if `distant`, four shrunken ones from a finer camera."""
    if not distant:
        view, labels = crop(pool.draw(rng), size, long_side * rng.uniform(0.85, 1.05), rng)
        return Shot(fields.to_float(view), Letterbox(size, size, size)), labels
    oversampling = rng.choice([1, 1.5, 2])
    camera = width, height = int(size[0] * oversampling), int(size[1] * oversampling)
    x, y = (int(side * rng.uniform(0.35, 0.65)) for side in camera)
    canvas, rows = np.empty((height, width, 3), np.uint8), []
    for left, right in ((0, x), (x, width)):
        for top, bottom in ((0, y), (y, height)):
            scale = long_side * oversampling * rng.uniform(0.25, 0.6)
            canvas[top:bottom, left:right], labels = crop(
                pool.draw(rng, favoured=rng.random() < 0.5),
                (right - left, bottom - top),
                scale,
                rng,
            )
            labels[:, :4] = (labels[:, :4] + [left, top] * 2) / oversampling
            rows.append(labels)
    return Shot(fields.to_float(canvas), Letterbox(camera, size, size)), np.concatenate(rows)


def stack_labels(labels: list[Array]) -> Array:
    """N x most x values, filled up with zeros."""
    most = min(max(1, *map(len, labels)), 2 * MOST_LABELS)
    stacked = np.zeros((len(labels), most, labels[0].shape[1]), np.float32)
    for rows, own in zip(stacked, labels, strict=True):
        rows[: len(own)] = own[:most]
    return stacked
