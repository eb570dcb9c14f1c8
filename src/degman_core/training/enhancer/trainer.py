"""Training a detector's enhancer: pre-training on synthetic pairs, and adapting to real images."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from degman_core.degradations import REGIMES
from degman_core.errors import DegmanError
from degman_core.export.graph import Graph, assemble
from degman_core.export.torch_backend import TorchEngine
from degman_core.frames.frame import Image
from degman_core.models import detector as layers
from degman_core.models.enhancer import Enhancer
from degman_core.models.generator import Generator
from degman_core.models.tapping import Taps
from degman_core.models.tensors import dump_tensors
from degman_core.models.weights import SHIPPED_ENHANCER, WeightFile
from degman_core.perception.levels import Reading
from degman_core.perception.pipeline import Pipeline
from degman_core.perception.repair import DARK, Repair, adapted_repair, equalise
from degman_core.runtime.spec import ModelFiles
from degman_core.storage import digest
from degman_core.training import ranks
from degman_core.training.enhancer import paired, self_training
from degman_core.training.enhancer.check import (
    Trial,
    accepts,
    clearly_positive,
    logit_penalty_needed,
    real_gain,
    real_trials,
    regime_gain,
    run_trials,
)
from degman_core.training.enhancer.head import has_anchors
from degman_core.training.enhancer.labels import LabelledPool
from degman_core.training.enhancer_recipe import EnhancerRecipe
from degman_core.training.images import ImagePool
from degman_core.training.unpaired import Domain, UnpairedTrainer

logger = logging.getLogger(__name__)

# Counted from the stem's last layer.
_TAP_OFFSETS = (0, 1, 2, 4)
# The enhancer was fitted to the layers behind it too, so the probe reaches past the stem.
_PROBE_DEPTH = 5
# The sizes at which images are labelled, over the network's. A witness that looked at the normal
# size too would side with the unrepaired detector.
_CLEAR_LOOKS, _REAL_LOOKS, _WITNESS_LOOKS = (1, 1.25), (1, 1.5, 1.5, 2), (1.5, 2)
_NAMED_IMAGES, _REPLAYED_IMAGES = 100, 200
# A regime is what the user is adapting to if the monitor names it on this share of the images.
_MAIN_REGIME_SHARE = 0.05


def _helped(trials: list[Trial]) -> list[str]:
    gains = {regime: regime_gain(trials, regime) for regime in REGIMES}
    logger.info(
        "Gain a frame: %s", ", ".join(f"{name} {gain.mean():+.2f}" for name, gain in gains.items())
    )
    return [regime for regime, gain in gains.items() if clearly_positive(gain, 1)]


def _main_regimes(readings: list[Reading]) -> list[str]:
    named = Counter(reading.likeliest for reading in readings)
    return sorted(
        name for name, count in named.items() if count >= _MAIN_REGIME_SHARE * len(readings)
    )


class EnhancerTrainer:
    def __init__(
        self, recipe: EnhancerRecipe, detector: Path, clear: Path, work: Path, device: torch.device
    ) -> None:
        self.recipe, self.detector_path, self.work, self.device = recipe, detector, work, device
        self.clear, self.held_out = ImagePool.prepare(clear, work).split()
        self.inputs = digest(self.clear.identity, detector.read_bytes(), str(recipe.seed))
        graph = assemble(ModelFiles(detector))
        self.spec = graph.spec.model_copy(update={"enhancer": True})
        self.detector = graph.detector.to(device, memory_format=torch.channels_last)

    def label(
        self, pool: ImagePool, looks: Sequence[float], repair: Callable[[Image], Image] = np.asarray
    ) -> LabelledPool:
        sizes = [round(self.spec.size * look) for look in looks]
        folder = (
            self.work
            / f"labels-{digest(self.detector_path.read_bytes(), str(sizes), repair.__name__)}"
        )
        return LabelledPool(pool, self.detector, sizes, folder, repair)

    def _rng(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, index])

    def pretrain(self) -> WeightFile:
        recipe, seed, pool = (
            self.recipe.paired,
            self.recipe.seed,
            self.label(self.clear, _CLEAR_LOOKS),
        )

        def batches(index: int) -> paired.Batch:
            return paired.make_batch(pool, recipe, self.spec.size, recipe.batch, self._rng(index))

        enhancer = paired.new_enhancer(self.detector, batches, seed)
        key = digest(self.inputs, recipe.model_dump_json(exclude={"check_scenes", "never_repair"}))
        checkpoint = self.work / f"paired-{key}"
        paired.train("Pre-training", enhancer, self.detector, batches, recipe, seed, checkpoint)
        return ranks.broadcast_from_rank0(lambda: self._checked(enhancer))

    def _checked(self, enhancer: Enhancer) -> WeightFile:
        trials = self._trials(enhancer, REGIMES)
        regimes = _helped(trials)
        enhancer.logit_penalty.fill_(
            logit_penalty_needed([trial for trial in trials if trial.regime in regimes])
        )
        regimes = [regime for regime in regimes if regime not in self.recipe.paired.never_repair]
        return self._weights(enhancer, regimes, "Pre-trained on synthetic pairs.")

    def adapt(self, degraded_folder: Path, start_path: Path | None = None) -> WeightFile:
        if not has_anchors(self.detector):
            raise DegmanError(
                "adapting needs a YOLO detector of upright boxes; without --degraded, any detector "
                "gets a pre-trained enhancer"
            )
        images = ImagePool.prepare(degraded_folder, self.work)
        start = self._starting_point(start_path)
        initial = Enhancer.from_weights(start, self.detector).to(self.device)
        initial.logit_penalty.zero_()
        monitor = Pipeline.load(None, device=str(self.device))
        sample = images.sample(_NAMED_IMAGES)
        readings = [monitor.read(np.array(sample[index])) for index in range(len(sample))]
        lit = bool(np.median([reading.brightness for reading in readings]) >= DARK)
        degraded, held_out = (
            self.label(pool, looks, equalise if lit else np.asarray)
            for pool, looks in zip(images.split(), (_REAL_LOOKS, _WITNESS_LOOKS), strict=True)
        )
        inputs = digest(self.inputs, start.identity, images.identity)
        if self.recipe.adaptation == "unpaired":
            repair, candidates = (
                Repair(features=True),
                self._unpaired(initial, degraded.images, inputs),
            )
        else:
            repair = Repair(lit, True)
            candidates = [("self-training", self.self_trained(initial, degraded, inputs))]

        def decide() -> WeightFile:
            rivals = (adapted_repair(start), Repair(picture=lit))
            engine = self.engine(initial)
            before, equalised = (real_trials(engine, held_out, rival) for rival in rivals)
            return self._best(
                start, before, equalised, candidates, held_out, repair, _main_regimes(readings)
            )

        return ranks.broadcast_from_rank0(decide)

    def self_trained(self, initial: Enhancer, degraded: LabelledPool, inputs: str) -> Enhancer:
        recipe, enhancer = self.recipe, copy.deepcopy(initial)
        clear = self.label(self.clear.sample(_REPLAYED_IMAGES), _CLEAR_LOOKS)
        key = digest(inputs, recipe.model_dump_json(include={"paired", "self_training"}))
        paired.train(
            "Self-training",
            enhancer,
            self.detector,
            lambda index: self_training.make_batch(
                clear, degraded, recipe, self.spec.size, self._rng(index)
            ),
            recipe.self_training,
            recipe.seed,
            self.work / f"self-trained-{key}",
        )
        return enhancer

    def _best(
        self,
        start: WeightFile,
        before: list[Trial],
        equalised: list[Trial],
        candidates: list[tuple[str, Enhancer]],
        held_out: LabelledPool,
        repair: Repair,
        regimes: list[str],
    ) -> WeightFile:
        """`before` is by the starting enhancer, and `equalised` by the picture's repair alone."""
        trials = [
            real_trials(self.engine(enhancer), held_out, repair) for _, enhancer in candidates
        ]
        gains = [real_gain(before, after) for after in trials]
        for (name, _), gain in zip(candidates, gains, strict=True):
            logger.info("%s: %+.2f objects a held-out frame", name, gain.mean())
        forced = self.recipe.adaptation == "unpaired" and self.recipe.unpaired.keep_last
        winner = -1 if forced else int(np.argmax([gain.mean() for gain in gains]))
        if not (forced or accepts(trials[winner], before, equalised, len(trials))):
            outcome = "Found nothing better than the starting enhancer, which is kept unchanged."
            return WeightFile("enhancer", {**start.about, "outcome": outcome}, start.tensors)
        name, best = candidates[winner]
        helped = {*_helped(self._trials(best, REGIMES))} - {*self.recipe.paired.never_repair}
        best.logit_penalty.fill_(logit_penalty_needed(trials[winner]))
        outcome = (
            f"{'Kept, unchecked' if forced else 'Adapted'}: {name} finds "
            f"{gains[winner].mean():+.2f} objects a held-out frame."
        )
        return self._weights(
            best, sorted(helped), outcome, adapted_to=regimes, equalised=repair.picture
        )

    def _starting_point(self, path: Path | None) -> WeightFile:
        start = WeightFile.load(path or SHIPPED_ENHANCER, "enhancer")
        if layers.fits(self.detector, start):
            return start
        if path is not None:
            raise DegmanError(f"the enhancer {path} does not fit the detector {self.detector_path}")
        logger.info("The shipped enhancer does not fit this detector, so one is pre-trained first")
        return self.pretrain()

    def _unpaired(
        self, initial: Enhancer, degraded: ImagePool, inputs: str
    ) -> list[tuple[str, Enhancer]]:
        def encode(images: Tensor) -> tuple[Tensor, Tensor]:
            outputs, code = initial.second_pass(
                images, layers.run_layers(self.detector.model[: initial.depth], images)
            )
            return outputs[-1], code

        def domain(pool: ImagePool) -> Domain:
            return Domain(
                pool, lambda batch: layers.normalise(batch.to(self.device)), self.spec.size
            )

        recipe = self.recipe.unpaired
        taps = Taps(
            self.detector, [f"model.{initial.depth - 1 + offset}" for offset in _TAP_OFFSETS]
        )
        trainer = UnpairedTrainer(
            taps, domain(self.clear), domain(degraded), recipe, self.recipe.seed, encode
        )
        start = cast("list[Generator]", list(initial.generators))
        candidates = []
        for name, generators in trainer.candidates(
            self.work / f"unpaired-{inputs}", start, initial.architecture.code
        ):
            enhancer = copy.deepcopy(initial)
            enhancer.generators = nn.ModuleList(generators)
            enhancer.architecture = initial.architecture.model_copy(
                update={"generators": len(generators)}
            )
            candidates.append((name, enhancer))
        if not candidates:
            raise DegmanError("restoration_steps and modulation_steps are both 0")
        return candidates

    def engine(self, enhancer: Enhancer) -> TorchEngine:
        return TorchEngine(
            Graph(self.spec, self.detector, None, copy.deepcopy(enhancer)), str(self.device)
        )

    def _trials(self, enhancer: Enhancer, regimes: Sequence[str]) -> list[Trial]:
        recipe = self.recipe.paired
        return run_trials(
            self.engine(enhancer), self.held_out, recipe.views, regimes, recipe.check_scenes
        )

    def _weights(
        self, enhancer: Enhancer, regimes: list[str], outcome: str, **adaptation: Any
    ) -> WeightFile:
        about: dict[str, Any] = {
            "architecture": enhancer.architecture.model_dump(),
            "regimes": regimes,
            **adaptation,
            "outcome": outcome,
            "detector": self.detector_path.name,
            "probe_depth": _PROBE_DEPTH,
            "images": len(self.clear) + len(self.held_out),
            "recipe": self.recipe.model_dump(),
        }
        probe = layers.probe_response(self.detector.model[:_PROBE_DEPTH]).numpy()
        return WeightFile("enhancer", about, {**dump_tensors(enhancer), "probe": probe})
