"""Detection accuracy of the plain detector, CLAHE and the enhancer on the same frames."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from tqdm import tqdm
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.utils.metrics import ap_per_class, box_iou

from degman_core.errors import DegmanError
from degman_core.evaluation import corruptions
from degman_core.evaluation.datasets import Dataset
from degman_core.evaluation.statistics import Array, bootstrap, document, rows_of, table
from degman_core.frames.files import read_image
from degman_core.frames.frame import Image
from degman_core.results import Detections, Result
from degman_core.survival import DETECTED

Method = Callable[[Image], Result]

# For mAP. Lower confidences add next to nothing but time.
LEAST_CONFIDENCE = 0.01
_DRAWS = 100
_MOST_COLUMNS = 8


class Matched(NamedTuple):
    """One image's detections, each right or wrong at the ten IoU levels, and its true classes."""

    right: Array
    confidence: Array
    class_id: Array
    truth: Array
    enhanced: bool
    image: int


class Condition(NamedTuple):
    """ "clean", or corruptions with a severity: "mixed:3", "fog:2", "dark+shot_noise:3"."""

    names: tuple[str, ...]
    severity: int

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if text == "clean":
            return cls((), 0)
        names, _, severity = text.partition(":")
        known = ("mixed", "dark", *corruptions.CORRUPTIONS)
        if not {*names.split("+")} <= {*known} or severity not in map(str, corruptions.SEVERITIES):
            raise DegmanError(
                f"'{text}' is not 'clean' or NAME[+NAME]:1-5, with names from {', '.join(known)}"
            )
        return cls(tuple(names.split("+")), int(severity))

    def apply(
        self, image: Image, index: int, corrupt: corruptions.Corrupter
    ) -> tuple[Image, str | None]:
        """The frame, and its regime if the corruption was assigned round-robin."""
        regime = None
        for name in self.names:
            if name == "dark":  # The benchmark has no darkness: 0.7 of the signal for each level.
                image = cv2.convertScaleAbs(image, alpha=0.7**self.severity)
                continue
            chosen = next(corruptions.round_robin(index, 1)) if name == "mixed" else name
            image = corrupt(image, chosen, self.severity)
            if self.names == ("mixed",):
                regime = corruptions.expected_regime(chosen, self.severity)
        return image, regime


def clahe(bgr: Image) -> Image:
    lab = cv2.cvtColor(bgr, cv2.COLOR_BGR2Lab)
    lab[..., 0] = cv2.createCLAHE(2.0, (8, 8)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_Lab2BGR)


def _match(matcher: DetectionValidator, result: Result, truth: Detections, image: int) -> Matched:
    found = result.detections
    overlap = box_iou(torch.from_numpy(truth.xyxy), torch.from_numpy(found.xyxy))
    right = matcher.match_predictions(
        torch.from_numpy(found.class_id), torch.from_numpy(truth.class_id), overlap
    )
    return Matched(
        right.numpy(), found.confidence, found.class_id, truth.class_id, result.enhanced, image
    )


def _join(images: Sequence[Matched]) -> list[Array]:
    return [np.concatenate(column) for column in list(zip(*images, strict=True))[:4]]


def _mean_precision(images: Sequence[Matched]) -> Array:
    """mAP50 and mAP50-95 in percent, over the classes that these images label."""
    right, confidence, class_id, truth = _join(images)
    if not len(truth):
        return np.full(2, np.nan)
    precision = ap_per_class(right, confidence, class_id, truth)[5]
    return 100 * np.array([precision[:, 0].mean(), precision.mean()])


def _by_class(images: Sequence[Matched]) -> list[float]:
    return [*100 * ap_per_class(*_join(images))[5][:, 0]]


def _at_default_confidence(
    images: Sequence[Matched], labelled: Array, person: int
) -> list[float | str]:
    right, confidence, class_id, truth = _join(images)
    shown = (confidence >= DETECTED) & np.isin(class_id, labelled)
    hits, people = right[shown, 0], (truth == person).sum()
    recall = 100 * float(hits[class_id[shown] == person].sum() / people) if people else ""
    return [
        100 * float(hits.mean()) if len(hits) else "",
        f"{(~hits).sum() / len(images):.2f}",
        recall,
    ]


def _rows(
    title: str, matched: Mapping[str, list[Matched]], labelled: Array, person: int
) -> list[list[object]]:
    """Each method's change from the first, with an interval from resampling the same images."""
    # An image can be in a group at several severities, and is then drawn with all of them.
    numbers = np.array([frame.image for frame in next(iter(matched.values()))])
    rows_drawn, count = rows_of(numbers), len(set(numbers))

    def changes(drawn: Array) -> Array:
        chosen = rows_drawn(drawn)
        values = np.array(
            [_mean_precision([images[index] for index in chosen]) for images in matched.values()]
        )
        return np.ravel(values - values[0])

    change = changes(np.arange(count)).reshape(-1, 2)
    low, high = bootstrap(changes, count, _DRAWS).reshape(2, -1, 2)
    rows = []
    for n, (method, images) in enumerate(matched.items()):
        deltas = [
            f"{change[n, k]:+.1f} ({low[n, k]:+.1f} to {high[n, k]:+.1f})" if n else ""
            for k in range(2)
        ]
        loose, strict = _mean_precision(images).tolist()
        repaired = f"{sum(image.enhanced for image in images)} of {len(images)}"
        rows.append(
            [
                title,
                method,
                loose,
                deltas[0],
                strict,
                deltas[1],
                *_at_default_confidence(images, labelled, person),
                repaired,
            ]
        )
    return rows


def detector_report(
    dataset: Dataset,
    conditions: Sequence[str],
    methods: Mapping[str, Method],
    names: Sequence[str],
    classes: Sequence[str],
    corrupt: corruptions.Corrupter,
) -> str:
    """Only `classes` are scored, if any are given."""
    kept = {name.casefold() for name in classes or names}
    scored = [name if name.casefold() in kept else "\0" for name in names]
    parsed = {text: Condition.parse(text) for text in conditions}
    labelled = np.concatenate(
        [dataset.truth(example, (1, 1), scored).class_id for example in dataset.examples]
    )
    if not len(labelled):
        raise DegmanError("the dataset labels no class that the detector knows by name")
    # Its constructor makes a results folder, and matching needs only the IoU levels.
    matcher = DetectionValidator.__new__(DetectionValidator)
    matcher.iouv = torch.linspace(0.5, 0.95, 10)
    groups: dict[str, dict[str, list[Matched]]] = defaultdict(lambda: defaultdict(list))
    for text, condition in parsed.items():
        for index, example in enumerate(tqdm(dataset.examples, text, leave=False, disable=None)):
            image, regime = condition.apply(read_image(example.path), index, corrupt)
            truth = dataset.truth(example, image.shape[1::-1], scored)
            for method, run in methods.items():
                matched = _match(matcher, run(image), truth, index)
                for group in filter(None, (text, regime)):
                    groups[group][method].append(matched)
    person = names.index("person") if "person" in names else -1
    headers = [
        "Frames",
        "Method",
        "mAP50",
        "Change",
        "mAP50-95",
        "Change",
        "Precision",
        "False boxes a frame",
        "Person recall",
        "Repaired",
    ]
    sections = {
        "By condition": list(parsed),
        "The mixed conditions, by regime": sorted(groups.keys() - parsed.keys()),
    }
    tables = {
        title: table(
            headers,
            [row for group in chosen for row in _rows(group, groups[group], labelled, person)],
        )
        for title, chosen in sections.items()
        if chosen
    }
    if len(ids := np.unique(labelled)) <= _MOST_COLUMNS:
        tables["AP50 by class"] = table(
            ["Frames", "Method", *(f"{names[k]} ({(labelled == k).sum()})" for k in ids)],
            [
                [text, method, *_by_class(images)]
                for text in parsed
                for method, images in groups[text].items()
            ],
        )
    ignored = ", ".join(dataset.unknown_classes(names))
    return document({**tables, "Ignored: the detector knows no class of these names": ignored})
