"""Deciding without labels whether, and where, an enhancer helps."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from degman_core.degradations.catalogue import MAX_SEVERITY, OPERATORS, REGIMES
from degman_core.frames.letterbox import Letterbox
from degman_core.perception.repair import Repair, equalise
from degman_core.results import Detections, overlaps
from degman_core.runtime.spec import Engine
from degman_core.survival import DETECTED, SAME_BOX
from degman_core.training.detections import detect_view
from degman_core.training.enhancer.labels import LabelledPool
from degman_core.training.images import ImagePool
from degman_core.training.monitor.retention import FRAME_SIZE
from degman_core.training.views import Shot, ViewRecipe

_LEAST_SEVERITY = 2.0
_MOST_PENALTY = 1.0
# A deeper cut ranks repaired boxes below worse ones from other frames.
_PRECISION_TRADED = 0.01
_LEAST_RANKED = 0.02


def _net_confidence(detections: Detections, witness: Detections) -> float:
    """The confidence of the boxes that the witness confirms, less that of those it does not."""
    confirmed = detections.found_in(witness, SAME_BOX)
    return float(np.where(confirmed, detections.confidence, -detections.confidence).sum())


def clearly_positive(gains: NDArray[Any], errors: float) -> bool:
    """Whether the mean lies this many standard errors above zero."""
    return len(gains) > 1 and bool(gains.mean() > errors * gains.std(ddof=1) / len(gains) ** 0.5)


class Trial(NamedTuple):
    """One view's detections with and without repair, and those of its clean self."""

    image: int
    regime: str
    clean: Detections
    plain: Detections
    repaired: Detections


def run_trials(
    engine: Engine, pool: ImagePool, views: ViewRecipe, regimes: Sequence[str], scenes: int
) -> list[Trial]:
    views, trials = views.model_copy(update={"size": FRAME_SIZE}), []
    for index in tqdm(range(scenes), "Checking where repair helps", leave=False, disable=None):
        rng, image = np.random.default_rng(index), index % len(pool)
        shot = Shot.take(pool[image], views, rng)
        clean = detect_view(engine, shot.view([], rng))
        for regime in regimes:
            # Seeded by regime, so that two enhancers meet the same views whatever else is checked.
            rng = np.random.default_rng([index, REGIMES.index(regime)])
            operators = [operator for operator in OPERATORS.values() if operator.regime == regime]
            odds = np.array(
                [views.operator_odds.get(operator.name, 1) + 0.1 for operator in operators]
            )
            operator = operators[rng.choice(len(operators), p=odds / odds.sum())]
            view = shot.view([(operator, rng.uniform(_LEAST_SEVERITY, MAX_SEVERITY))], rng)
            trials.append(
                Trial(
                    image, regime, clean, detect_view(engine, view), detect_view(engine, view, True)
                )
            )
    return trials


def regime_gain(trials: Sequence[Trial], regime: str) -> NDArray[Any]:
    """For each image, how much closer repair brings the boxes to the clean view's."""
    gains = defaultdict(list)
    for image, kind, clean, plain, repaired in trials:
        if kind == regime:
            gains[image].append(_net_confidence(repaired, clean) - _net_confidence(plain, clean))
    # Crops of one image are not independent evidence.
    return np.array([np.mean(values) for values in gains.values()])


def logit_penalty_needed(trials: Sequence[Trial]) -> float:
    """The least cut to repaired logits that makes their boxes as often right as unrepaired ones."""

    def precision(boxes: list[Detections], least: float) -> float:
        confirmed = [
            found.found_in(trial.clean, SAME_BOX)[found.confidence >= least]
            for found, trial in zip(boxes, trials, strict=True)
        ]
        return sum(flags.sum() for flags in confirmed) / max(sum(map(len, confirmed)), 1)

    plain = precision([trial.plain for trial in trials], DETECTED)
    count = sum(int((trial.plain.confidence >= DETECTED).sum()) for trial in trials)
    # On a few held-out frames, a difference within its standard error is no reason to cut.
    wanted = plain - max(_PRECISION_TRADED, (2 * plain * (1 - plain) / max(count, 1)) ** 0.5)
    repaired = [trial.repaired for trial in trials]
    for cut in np.arange(0, _MOST_PENALTY, 0.05):
        # The confidence that this cut brings down to the default threshold.
        if precision(repaired, 1 / (1 + (1 / DETECTED - 1) * np.exp(-cut))) >= wanted:
            return float(cut)
    return _MOST_PENALTY


def _objects_found(found: Detections, witness: Detections) -> float:
    """Average precision times the witness's count. Inflated confidence does not raise it."""
    pairs = (overlaps(found.xyxy[:, None], witness.xyxy) >= SAME_BOX) & (
        found.class_id[:, None] == witness.class_id
    )
    ranks = np.unique(pairs.argmax(0)[pairs.any(0)]) + 1 if len(found) else np.zeros(0)
    return float((np.arange(1, len(ranks) + 1) / ranks).sum())


def real_trials(engine: Engine, pool: LabelledPool, repair: Repair) -> list[Trial]:
    """Real degraded images have no clean self, so the detector's closer look stands in for it."""
    trials = []
    for index in range(len(pool)):
        image, labels = pool[index]
        view = Letterbox.fit(image.shape[1::-1], engine.spec.size).resize(np.array(image))
        scores = labels[:, 4:]
        witness = Detections(
            labels[:, :4] * np.tile(view.shape[1::-1], 2), scores.max(1), scores.argmax(1)
        )
        found = (
            detect_view(engine, equalise(view) if picture else view, features, _LEAST_RANKED)
            for picture, features in (Repair(), repair)
        )
        trials.append(Trial(index, "", witness.select(witness.confidence >= DETECTED), *found))
    return trials


def real_gain(before: Sequence[Trial], after: Sequence[Trial]) -> NDArray[Any]:
    """For each image, how many more of the witness's objects the second repair finds."""
    old, new = ([_objects_found(t.repaired, t.clean) for t in side] for side in (before, after))
    return np.subtract(new, old)


def accepts(
    after: Sequence[Trial], before: Sequence[Trial], equalised: Sequence[Trial], candidates: int = 1
) -> bool:
    """Whether the best of so many candidates beats the earlier enhancer, and equalising alone."""
    # The best of several is bound to look a little better.
    better = clearly_positive(real_gain(before, after), min(candidates, 2))
    # The witness is too unsure to show a gain over equalising, but does show a loss.
    return better and not clearly_positive(real_gain(after, equalised), 2)
