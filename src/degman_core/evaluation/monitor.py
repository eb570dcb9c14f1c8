"""Scoring clean images and their degraded counterparts, by the manifold paper's protocol."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from degman_core.errors import DegmanError
from degman_core.evaluation import baselines, corruptions, faults
from degman_core.evaluation.statistics import Array
from degman_core.frames import Source
from degman_core.frames.frame import Image
from degman_core.models.locate import locate_detector
from degman_core.perception.pipeline import Pipeline
from degman_core.results import Detections
from degman_core.survival import survivors

# One array for each field, with a row for each scored frame.
Scores = dict[str, Array]

_LEAST_IMAGES = 5
_BLANK_EVERY = 10


def _variants(
    image: Image, objects: Detections, index: int, rounds: int, corrupt: corruptions.Corrupter
) -> Iterator[tuple[str, str, int, Image]]:
    """The kind, name, severity and pixels of each frame that is made from a clean image."""
    for name in corruptions.round_robin(index, rounds):
        for severity in corruptions.SEVERITIES:
            yield "corrupted", name, severity, corrupt(image, name, severity)
    rng = np.random.default_rng(index)
    yield from (
        ("impaired", name, 0, frame)
        for name, frame in faults.impaired_frames(image, objects, rng).items()
    )
    if index % _BLANK_EVERY == 0:
        yield from (
            ("blank", name, 0, frame) for name, frame in faults.blank_frames(image, rng).items()
        )


def score_sets(
    pipeline: Pipeline,
    clean: Mapping[str, Source],
    adverse: Mapping[str, Source],
    rounds: int,
    corrupt: corruptions.Corrupter,
    with_baselines: bool,
) -> Scores:
    """With no rounds, only the given frames are scored."""
    pool = None
    if with_baselines and pipeline.has_detector:
        pool = baselines.PooledFeatures(locate_detector(pipeline.settings.detector))
    rows: list[dict[str, Any]] = []
    number = 0
    for kind, sets in (("clean", clean), ("adverse", adverse)):
        for dataset, source in sets.items():
            for index, image in enumerate(
                tqdm(source.images(), dataset, source.count, leave=False, disable=None)
            ):
                number += 1
                reference = pipeline(image)
                variants = (
                    _variants(image, reference.detections, index, rounds, corrupt)
                    if kind == "clean" and rounds
                    else ()
                )
                for frame_kind, name, severity, frame in ((kind, "", 0, image), *variants):
                    result = reference if frame is image else pipeline(frame)
                    kept, total = survivors(reference.detections, result.detections)
                    row = {
                        "dataset": dataset,
                        "image": number,
                        "kind": frame_kind,
                        "name": name,
                        "severity": severity,
                    }
                    row |= {
                        "S_deg": result.s_deg,
                        "level": result.level.value,
                        "regime": result.regime,
                        "embedding": result.embedding,
                    }
                    row |= {
                        "retention": result.retention,
                        "kept": kept / total if total else np.nan,
                    }
                    if with_baselines:
                        row["Block rules"] = baselines.block_rules(frame)
                    if pool is not None:
                        row |= {
                            "Top-3 confidence": baselines.top_three_doubt(result.detections),
                            "features": pool(frame),
                        }
                    rows.append(row)
    if sum(row["kind"] == "clean" for row in rows) < _LEAST_IMAGES:
        raise DegmanError(f"an evaluation needs at least {_LEAST_IMAGES} clean images")
    scores = {field: np.array([row[field] for row in rows]) for field in rows[0]}
    if pool is not None:
        scores["Feature density"] = baselines.density_scores(
            scores.pop("features"), scores["kind"] == "clean", scores["image"]
        )
    return scores
