"""UFEM's two stages of training on unpaired features (Liu et al., Deep Channel Prior)."""

import copy
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from degman_core.frames.frame import Image
from degman_core.machine import cores
from degman_core.models.generator import Generator
from degman_core.models.tapping import Taps, gram
from degman_core.storage import atomic_write, digest
from degman_core.training import ranks
from degman_core.training.enhancer_recipe import UnpairedRecipe
from degman_core.training.images import ImagePool
from degman_core.training.loop import descend, fit

# The correlation loss reads this many taps, and the discriminators the first three at most.
TAP_COUNT = 4


class Domain(NamedTuple):
    """Images of one kind, and how a uint8 BGR batch of them becomes the model's input."""

    pool: ImagePool
    preprocess: Callable[[Tensor], Tensor]
    # Images are shrunk to this long side before they are cropped, as they are in use.
    long_side: int

    def batch(self, recipe: UnpairedRecipe, rng: np.random.Generator) -> Tensor:
        crops = [
            self._crop(self.pool.draw(rng), recipe.size, rng)
            for _ in range(ranks.share(recipe.batch))
        ]
        return self.preprocess(torch.from_numpy(np.stack(crops)))

    def _crop(self, image: Image, size: int, rng: np.random.Generator) -> Image:
        side = min(round(size * max(image.shape) / self.long_side), *image.shape[:2])
        top, left = (rng.integers(length - side + 1) for length in image.shape[:2])
        crop = cv2.resize(
            np.ascontiguousarray(image[top : top + side, left : left + side]), (size, size)
        )
        return cv2.flip(crop, 1) if rng.random() < 0.5 else crop


class Discriminators(nn.Module):
    """One patch discriminator for each depth."""

    def __init__(
        self, examples: Sequence[Tensor], spreads: Sequence[float], weights: Sequence[float]
    ) -> None:
        super().__init__()
        self.spreads, self.weights = spreads, weights
        self.judges = nn.ModuleList(
            self._judge(example.shape[1]) for example in examples[: len(weights)]
        )

    @staticmethod
    def _judge(channels: int, width: int = 48) -> nn.Module:
        return nn.Sequential(
            spectral_norm(nn.Conv2d(channels, width, 3, 2, 1)),
            nn.LeakyReLU(0.2),
            spectral_norm(nn.Conv2d(width, 2 * width, 3, 2, 1)),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 1, 3, 1, 1),
        )

    def forward(self, taps: Sequence[Tensor], real: bool) -> Tensor:
        losses = [
            weight * functional.softplus(judge(tap / spread) * (-1 if real else 1)).mean()
            for judge, tap, spread, weight in zip(
                self.judges, taps, self.spreads, self.weights, strict=False
            )
        ]
        return torch.stack(losses).sum()

    def own_loss(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
        loss: Tensor = self(real, True) + self([tap.detach() for tap in fake], False)
        return loss


# The degraded images' features at the insertion layer, and the code that generators take, if any.
Encoder = Callable[[Tensor], tuple[Tensor, Tensor | None]]


class UnpairedTrainer:
    """Trains generators for any frozen model; `candidates` yields them as they develop.

    Distances are measured in units of the clear features' spread, so that the paper's loss weights
    carry over from VGG to other networks.
    """

    def __init__(
        self,
        taps: Taps,
        clear: Domain,
        degraded: Domain,
        recipe: UnpairedRecipe,
        seed: int = 0,
        encode: Encoder | None = None,
    ) -> None:
        self.taps, self.clear, self.degraded, self.recipe, self.seed = (
            taps,
            clear,
            degraded,
            recipe,
            seed,
        )
        self.encode: Encoder = encode or (lambda images: (taps(images, 1)[0], None))
        self.depths = len(recipe.discriminator_weights)
        self.examples = taps(clear.batch(recipe, np.random.default_rng(seed)), TAP_COUNT)
        self.spreads = [float(example.square().mean().sqrt()) for example in self.examples]

    def candidates(
        self, checkpoints: Path, start: Sequence[Generator] = (), code: int = 0
    ) -> Iterator[tuple[str, list[Generator]]]:
        """Each checkpoint's name and generators. Stage 1 goes on from the last of `start`."""
        torch.set_num_threads(cores())
        generators = [copy.deepcopy(generator) for generator in start]
        stages = (
            (1, self.recipe.restoration_steps, self._restoration),
            (2, self.recipe.modulation_steps, self._modulation),
        )
        for stage, steps, prepare in stages:
            if not steps:
                continue
            torch.manual_seed(self.seed + stage)
            if stage == 2 or not generators:
                generators.append(self._new(Generator(self.examples[0].shape[1], code=code)))
            model, optimisers, update = prepare(generators)
            # Stage 1 does not depend on what follows it.
            later = {"keep_last", "checkpoints"} | ({"modulation_steps"} if stage == 1 else set())
            folder = checkpoints / digest(self.recipe.model_dump_json(exclude=later))
            previous = None
            for stop in sorted(
                {
                    math.ceil(steps * part / self.recipe.checkpoints)
                    for part in range(1, self.recipe.checkpoints + 1)
                }
            ):
                # Each candidate has a checkpoint of its own, which starts as a copy of the last.
                path = folder / f"stage-{stage}-{stop}"
                if previous is not None and not path.exists():
                    with atomic_write(path) as scratch:
                        shutil.copyfile(previous, scratch)
                fit(
                    f"Stage {stage}",
                    model.train(),
                    optimisers,
                    steps,
                    self._batches,
                    update,
                    path,
                    self.seed,
                    stop,
                )
                previous = path
                yield (
                    f"stage {stage}, step {stop}",
                    [copy.deepcopy(generator).eval() for generator in generators],
                )

    def _new(self, module: Any) -> Any:
        return module.to(self.examples[0].device, memory_format=torch.channels_last)

    def _batches(self, steps: range) -> Iterator[tuple[Tensor, Tensor]]:
        for step in steps:
            rng = np.random.default_rng([self.seed, ranks.own_index(step)])
            yield self.clear.batch(self.recipe, rng), self.degraded.batch(self.recipe, rng)

    def _optimisers(self, generators: nn.Module, judges: nn.Module) -> list[torch.optim.Optimizer]:
        rates = ((generators, self.recipe.generator_rate), (judges, self.recipe.discriminator_rate))
        return [
            torch.optim.Adam(part.requires_grad_(True).parameters(), rate, (0.5, 0.999))
            for part, rate in rates
        ]

    def _distance(self, first: Tensor, second: Tensor, tap: int = 0) -> Tensor:
        return functional.l1_loss(first, second) / self.spreads[tap]

    @torch.no_grad()
    def _input(self, images: Tensor, frozen: Sequence[Generator]) -> tuple[Tensor, Tensor | None]:
        features, code = self.encode(images)
        for generator in frozen:
            features = generator(features, code)
        return features, code

    def _restoration(
        self, generators: list[Generator]
    ) -> tuple[nn.Module, list[Any], Callable[..., Tensor]]:
        """Stage 1: a cycle between degraded and clear features, judged at several depths."""
        recipe, restore = self.recipe, generators[-1]
        spoil = self._new(Generator(self.examples[0].shape[1]))
        is_clear, is_degraded = (
            self._new(Discriminators(self.examples, self.spreads, recipe.discriminator_weights))
            for _ in range(2)
        )
        pair, judges = nn.ModuleList([restore, spoil]), nn.ModuleList([is_clear, is_degraded])
        optimisers = self._optimisers(pair, judges)

        def update(batch: tuple[Tensor, Tensor], step: int) -> Tensor:
            clear_images, degraded_images = batch
            features, code = self._input(degraded_images, generators[:-1])
            clear = self.taps(clear_images, self.depths)
            degraded = self.taps(degraded_images, self.depths, features)
            restored = self.taps(degraded_images, self.depths, restore(features, code))
            spoiled = self.taps(clear_images, self.depths, spoil(clear[0]))
            adversarial = is_clear(restored, True) + is_degraded(spoiled, True)
            cycle = self._distance(spoil(restored[0]), features) + self._distance(
                restore(spoiled[0], code), clear[0]
            )
            identity = self._distance(spoil(features), features) + self._distance(
                restore(clear[0], code), clear[0]
            )
            loss: Tensor = (
                recipe.adversarial * adversarial + recipe.cycle * cycle + recipe.identity * identity
            )
            descend(optimisers[0], loss)
            descend(
                optimisers[1],
                is_clear.own_loss(clear, restored) + is_degraded.own_loss(degraded, spoiled),
            )
            return loss

        return nn.ModuleList([pair, judges]), optimisers, update

    def _modulation(
        self, generators: list[Generator]
    ) -> tuple[nn.Module, list[Any], Callable[..., Tensor]]:
        """Stage 2: move the channel correlations to the clear ones, keeping the content."""
        recipe, modulate = self.recipe, generators[-1]
        is_clear = self._new(Discriminators(self.examples, self.spreads, (1.0,)))
        optimisers = self._optimisers(modulate, is_clear)

        def update(batch: tuple[Tensor, Tensor], step: int) -> Tensor:
            clear_images, degraded_images = batch
            features, code = self._input(degraded_images, generators[:-1])
            clear = self.taps(clear_images, TAP_COUNT)
            before = self.taps(degraded_images, TAP_COUNT, features)
            after = self.taps(degraded_images, TAP_COUNT, modulate(features, code))
            # The images are unpaired, so batch means are compared.
            correlation = sum(
                weight
                * functional.l1_loss(gram(ours / spread).mean(0), gram(theirs / spread).mean(0))
                for weight, ours, theirs, spread in zip(
                    recipe.correlation_weights, after, clear, self.spreads, strict=True
                )
            )
            content = self._distance(after[-1], before[-1], tap=-1)
            loss: Tensor = (
                recipe.correlation * correlation
                + recipe.adversarial * is_clear(after, True)
                + recipe.content * content
            )
            descend(optimisers[0], loss)
            descend(optimisers[1], is_clear.own_loss(clear, after))
            return loss

        return nn.ModuleList([modulate, is_clear]), optimisers, update
