"""Training a detector's enhancer: pre-training on synthetic pairs, and adapting to real images."""

import copy
import logging
import math
from collections import Counter
from collections.abc import Sequence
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
from degman_core.perception.pipeline import Pipeline
from degman_core.runtime.spec import ModelFiles
from degman_core.storage import digest
from degman_core.training import ranks
from degman_core.training.enhancer import paired
from degman_core.training.enhancer.check import (
    Trial,
    clearly_positive,
    logit_penalty_needed,
    mirror_agreement,
    regime_gain,
    run_trials,
)
from degman_core.training.enhancer_recipe import EnhancerRecipe
from degman_core.training.images import ImagePool
from degman_core.training.unpaired import Domain, UnpairedTrainer

logger = logging.getLogger(__name__)

# Counted from the stem's last layer.
_TAP_OFFSETS = (0, 1, 2, 4)
# The enhancer was fitted to the layers behind it too, so the probe reaches past the stem.
_PROBE_DEPTH = 5
_CHECKED_IMAGES = 100
# A regime is what the user is adapting to if the monitor names it on this share of the images.
_MAIN_REGIME_SHARE = 0.2


def _helped(trials: list[Trial]) -> list[str]:
    gains = {regime: regime_gain(trials, regime) for regime in REGIMES}
    logger.info(
        "Gain a frame: %s", ", ".join(f"{name} {gain.mean():+.2f}" for name, gain in gains.items())
    )
    return [regime for regime, gain in gains.items() if clearly_positive(gain, 1)]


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

    def pretrain(self) -> WeightFile:
        recipe, seed = self.recipe.paired, self.recipe.seed
        enhancer = paired.new_enhancer(self.detector, self.clear, recipe, seed)
        key = digest(self.inputs, recipe.model_dump_json(exclude={"check_scenes", "never_repair"}))
        paired.pretrain(
            enhancer, self.detector, self.clear, recipe, seed, self.work / f"paired-{key}"
        )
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
        degraded = ImagePool.prepare(degraded_folder, self.work)
        start = self._starting_point(start_path)
        initial = Enhancer.from_weights(start, self.detector).to(self.device)
        checked = [
            degraded[index]
            for index in range(0, len(degraded), math.ceil(len(degraded) / _CHECKED_IMAGES))
        ]
        candidates = self._candidates(
            initial, degraded, digest(self.inputs, start.identity, degraded.identity)
        )
        return ranks.broadcast_from_rank0(lambda: self._best(start, initial, candidates, checked))

    def _best(
        self,
        start: WeightFile,
        initial: Enhancer,
        candidates: list[tuple[str, Enhancer]],
        checked: list[Image],
    ) -> WeightFile:
        main = self._main_regimes(checked)
        if self.recipe.unpaired.keep_last:
            name, last = candidates[-1]
            return self._weights(
                last, sorted({*start.about["regimes"], *main}), f"Kept {name}, unchecked."
            )

        baseline = mirror_agreement(self._engine(initial), checked)
        gains = [
            mirror_agreement(self._engine(enhancer), checked) - baseline
            for _, enhancer in candidates
        ]
        for (name, _), gain in zip(candidates, gains, strict=True):
            logger.info(
                "%s: %+.2f stable detections a frame, from %.2f", name, gain.mean(), baseline.mean()
            )
        name, best = candidates[winner := int(np.argmax([gain.mean() for gain in gains]))]
        # Two standard errors, as the best of several is bound to look a little better.
        if clearly_positive(gains[winner], 2):
            after, before = self._trials(best, REGIMES), self._trials(initial, main)
            # Mirroring cannot expose inflated confidence, but pairs with a known answer can.
            losses = [regime_gain(before, regime) - regime_gain(after, regime) for regime in main]
            if not any(clearly_positive(loss, 2) for loss in losses):
                outcome = (
                    f"Adapted: {name} gives {gains[winner].mean():+.2f} stable detections a frame."
                )
                helped = {*_helped(after)} - {*self.recipe.paired.never_repair}
                return self._weights(best, sorted({*helped, *main}), outcome)
        outcome = "Found nothing better than the starting enhancer, which is kept unchanged."
        return WeightFile("enhancer", {**start.about, "outcome": outcome}, start.tensors)

    def _starting_point(self, path: Path | None) -> WeightFile:
        start = WeightFile.load(path or SHIPPED_ENHANCER, "enhancer")
        if layers.fits(self.detector, start):
            return start
        if path is not None:
            raise DegmanError(f"the enhancer {path} does not fit the detector {self.detector_path}")
        logger.info("The shipped enhancer does not fit this detector, so one is pre-trained first")
        return self.pretrain()

    def _candidates(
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

    def _main_regimes(self, images: Sequence[Image]) -> list[str]:
        monitor = Pipeline.load(None, enhance="off", device="cpu")
        named = Counter(
            result.regime
            for image in images
            if (result := monitor(np.array(image))).level != "nominal"
        )
        if not named:
            logger.warning(
                "The monitor calls these images nominal, so enhance=auto will not repair them"
            )
        return [
            regime for regime, count in named.items() if count >= _MAIN_REGIME_SHARE * named.total()
        ]

    def _engine(self, enhancer: Enhancer) -> TorchEngine:
        return TorchEngine(
            Graph(self.spec, self.detector, None, copy.deepcopy(enhancer)), str(self.device)
        )

    def _trials(self, enhancer: Enhancer, regimes: Sequence[str]) -> list[Trial]:
        recipe = self.recipe.paired
        return run_trials(
            self._engine(enhancer), self.held_out, recipe.views, regimes, recipe.check_scenes
        )

    def _weights(self, enhancer: Enhancer, regimes: list[str], outcome: str) -> WeightFile:
        about: dict[str, Any] = {
            "architecture": enhancer.architecture.model_dump(),
            "regimes": regimes,
            "outcome": outcome,
            "detector": self.detector_path.name,
            "probe_depth": _PROBE_DEPTH,
            "images": len(self.clear) + len(self.held_out),
            "recipe": self.recipe.model_dump(),
        }
        probe = layers.probe_response(self.detector.model[:_PROBE_DEPTH]).numpy()
        return WeightFile("enhancer", about, {**dump_tensors(enhancer), "probe": probe})
