"""Labelled detection datasets, in Ultralytics' or COCO's format."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from degman_core.errors import DegmanError
from degman_core.frames.files import list_images
from degman_core.frames.labels import read_labels
from degman_core.results import Detections


class Example(NamedTuple):
    path: Path
    # Each row is a class name's index in the dataset, then xyxy as shares of the image's size.
    boxes: Any


class Dataset(NamedTuple):
    examples: list[Example]
    names: dict[int, str]

    def unknown_classes(self, detector_names: Sequence[str]) -> list[str]:
        used = {int(index) for example in self.examples for index in example.boxes[:, 0]}
        known = {name.lower() for name in detector_names}
        return sorted(
            name
            for index in used
            if (name := self.names.get(index, str(index))).lower() not in known
        )

    def truth(
        self, example: Example, size: Sequence[int], detector_names: Sequence[str]
    ) -> Detections:
        """The boxes in pixels, with the detector's ids for the classes that it knows by name."""
        known = {name.lower(): class_id for class_id, name in enumerate(detector_names)}
        ids = np.array(
            [
                known.get(self.names.get(int(index), "").lower(), -1)
                for index in example.boxes[:, 0]
            ],
            np.int64,
        )
        xyxy = (example.boxes[:, 1:] * np.tile(size, 2)).astype(np.float32)
        return Detections(xyxy, np.ones(len(ids), np.float32), ids).select(ids >= 0)


def load_dataset(path: Path, split: str, images: Path | None) -> Dataset:
    path = path / "data.yaml" if path.is_dir() else path
    try:
        return (
            _coco(path, images or path.parent)
            if path.suffix.lower() == ".json"
            else _ultralytics(path, split)
        )
    except (AttributeError, KeyError, TypeError, ValueError, yaml.YAMLError) as error:
        raise DegmanError(
            f"{path} is not an Ultralytics or COCO dataset with the split '{split}': {error!r}"
        ) from error


def _listed(roots: list[Path], entry: str) -> list[Path]:
    """The images of a folder, or of a text file that lists them."""
    places = [root / entry.removeprefix("../") for root in roots]
    place = next(filter(Path.exists, places), places[0])
    if not place.is_file():
        return list_images(place, recursive=True)
    return [
        place.parent / line.strip()
        for line in place.read_text("utf-8-sig").splitlines()
        if line.strip()
    ]


def _ultralytics(path: Path, split: str) -> Dataset:
    description = yaml.safe_load(path.read_bytes())
    # A dataset's `path` often names the place where it was made, not where it is.
    roots = [path.parent / (description.get("path") or "."), path.parent]
    entries = description[split]
    files = [
        file
        for entry in ([entries] if isinstance(entries, str) else entries)
        for file in _listed(roots, entry)
    ]
    names = description["names"]
    examples = [Example(file, read_labels(file)) for file in files]
    return Dataset(
        examples,
        {
            int(k): str(v)
            for k, v in (names.items() if isinstance(names, dict) else enumerate(names))
        },
    )


def _coco(path: Path, images: Path) -> Dataset:
    content = json.loads(path.read_bytes())
    boxes = defaultdict(list)
    for annotation in content["annotations"]:
        if not annotation.get("iscrowd"):
            x, y, width, height = annotation["bbox"]
            boxes[annotation["image_id"]].append(
                [annotation["category_id"], x, y, x + width, y + height]
            )
    examples = [
        Example(
            images / image["file_name"],
            np.reshape(boxes[image["id"]], (-1, 5)) / [1, *[image["width"], image["height"]] * 2],
        )
        for image in content["images"]
    ]
    return Dataset(
        examples, {category["id"]: category["name"] for category in content["categories"]}
    )
