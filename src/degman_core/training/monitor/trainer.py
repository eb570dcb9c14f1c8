"""Training a monitor: on cached views, then on fresh ones, then retention and the threshold."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.machine import cores
from degman_core.manifold import s_deg
from degman_core.models import detector as layers
from degman_core.models.monitor import Monitor, MonitorOutput
from degman_core.models.tensors import dump_tensors
from degman_core.models.weights import WeightFile
from degman_core.storage import digest
from degman_core.training import ranks
from degman_core.training.detections import plain_detector
from degman_core.training.images import ImagePool
from degman_core.training.loading import generate
from degman_core.training.loop import descend, fit, has_fast_bf16
from degman_core.training.monitor import retention
from degman_core.training.monitor.bank import (
    BATCH_GROUPS,
    build_bank,
    draw_batch,
    kept_near,
    mirrored,
)
from degman_core.training.monitor.joint import DetectionTask
from degman_core.training.monitor.loss import monitor_loss
from degman_core.training.monitor.pairs import GROUP, Pairs, make_pairs
from degman_core.training.monitor.recipe import MonitorRecipe
from degman_core.training.monitor.taps import architecture_for
from degman_core.training.views import Shot

# Independent random streams.
_BANK, _DRAWS, _LIVE, _HEALTHY, _SCENES, _MIRRORS = range(6)
_VIEW_FIELDS = {"seed", "taps", "readout", "views", "frame_sizes", "teacher"}
_VIEW_FIELDS |= {"pristine_share", "hard_negative_share", "rotated_share"}
_LIVE_FIELDS = {"form", "live_steps", "live_batch", "live_learning_rate", "detection_weight"}
_FINAL_FIELDS = {"also_succeeds", "retention_frames", "false_alarm_rate"}


class MonitorTrainer:
    """Each stage keeps its work under `work`, named by all that it depends on, and so resumes."""

    def __init__(
        self, recipe: MonitorRecipe, detector: Path, images: Path, work: Path, device: torch.device
    ) -> None:
        self.recipe, self.detector, self.work, self.device = recipe, detector, work, device
        self.images = images
        self.pool, self.held_out = ImagePool.prepare(images, work).split()
        self.inputs = digest(self.pool.identity, detector.read_bytes())
        torch.manual_seed(recipe.seed)
        frozen = layers.load_detector(detector)
        architecture = architecture_for(frozen, recipe)
        # The head alone: the auxiliary form gets its layers once they are tuned.
        self.monitor = Monitor(architecture.model_copy(update={"layers": None})).to(device)
        self.architecture = architecture
        self.teacher = WeightFile.load(Path(recipe.teacher), "monitor") if recipe.teacher else None
        if self.teacher and not (
            "probe" in self.teacher.tensors and layers.fits(frozen, self.teacher)
        ):
            raise DegmanError(f"the teacher {recipe.teacher} is no shared monitor of this detector")
        self.has_bf16 = has_fast_bf16(device)
        self.layers = frozen.model[: self.monitor.depth].to(
            device, memory_format=torch.channels_last
        )

    def train(self) -> WeightFile:
        """After joint training, `self.detector` is the path of the tuned detector."""
        if self.recipe.cached_steps:
            self.fit_cached(self.bank())
        if self.recipe.live_steps:
            self.fit_live()
        self.monitor.eval()
        self.fit_retention()
        return self.weights(self.threshold())

    def path(self, stage: str, **fields: Any) -> Path:
        return self.work / f"{stage}-{digest(self.inputs, self.recipe.model_dump_json(**fields))}"

    def rng(self, stream: int, index: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, stream, index])

    def pairs(self, stream: int, groups: int, kind: int, index: int) -> Pairs:
        """A batch of the size that `kind` picks."""
        views = self.recipe.view_recipes
        return make_pairs(
            self.pool, self.recipe, views[kind % len(views)], groups, self.rng(stream, index)
        )

    def chunks(self, views: Tensor) -> list[Tensor]:
        # Two at a time keeps the feature maps in a CPU's cache, which halves the time.
        return [*views.to(self.device).split(2 if self.device.type == "cpu" else len(views))]

    def read(self, views: Tensor, through: nn.Module) -> list[Tensor]:
        images = [*map(layers.normalise, self.chunks(views))]
        parts = [self.monitor.read(image, layers.run_layers(through, image)) for image in images]
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    def loss(self, readings: list[Tensor], pairs: Pairs, progress: float) -> Tensor:
        """On all ranks' views, so that each one's negatives are those of the whole batch."""
        labels = Pairs(
            None, *(ranks.gather(column.to(self.device).float()) for column in pairs[1:])
        )
        pairs = labels._replace(regimes=labels.regimes.bool())
        with self.mixed_precision():
            described = self.monitor.describe(readings)
        own = self.monitor.judge(*(part.float() for part in described))
        output = MonitorOutput._make(None if part is None else ranks.gather(part) for part in own)
        pristine = output.embedding[pairs.damage == 0].detach()
        # Early embeddings have no structure yet, and would only bias the prototype.
        if progress >= 0.5 and len(pristine):
            prototype = self.monitor.prototype
            prototype.lerp_(
                pristine.mean(0), 1 - self.recipe.prototype_momentum if prototype.any() else 1
            )
        return monitor_loss(output, pairs, self.recipe)

    def mixed_precision(self, wanted: bool = True) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, wanted and self.has_bf16)

    def bank(self) -> list[Pairs]:
        teacher = self.teacher and Monitor.from_weights(self.teacher).to(self.device)

        def read(through: nn.Module, half: bool, pairs: Pairs) -> Pairs:
            readings, taught = [], []
            for views in self.chunks(pairs.views):
                image = layers.normalise(views)
                with self.mixed_precision(half):
                    features = layers.run_layers(through, image)
                readings.append(self.monitor.read(image, features)[0].half().cpu())
                taught.append(
                    teacher(image, features)[0].cpu() if teacher else torch.zeros(len(views), 0)
                )
            return pairs._replace(views=torch.cat(readings), taught=torch.cat(taught).float().cpu())

        def reader(shard: int) -> Callable[[Pairs], Pairs]:
            # Other copies of these weights differ by rounding, and engines by their precision.
            # The head must mind neither.
            return partial(read, layers.with_rounding_noise(self.layers, shard), shard % 5 > 1)

        torch.set_num_threads(1)
        folder, kinds = self.path("views", include=_VIEW_FIELDS), len(self.recipe.view_recipes)
        make = partial(self.pairs, _BANK, BATCH_GROUPS)
        return build_bank(folder, self.recipe.cached_views, kinds, make, reader)

    def fit_cached(self, banks: list[Pairs]) -> None:
        recipe, banks = self.recipe, kept_near(banks, self.device)
        optimiser = torch.optim.AdamW(
            self.monitor.parameters(), recipe.learning_rate, weight_decay=0.1, fused=True
        )

        def update(pairs: Pairs, step: int) -> Tensor:
            if recipe.readout == "grid" and self.rng(_MIRRORS, step).random() < 0.5:
                pairs = mirrored(pairs)
            readings = pairs.views.to(self.device, torch.float32)
            if recipe.readout == "grid":
                readings = readings.contiguous(memory_format=torch.channels_last)
            loss = self.loss([readings], pairs, (step + 1) / recipe.cached_steps)
            descend(optimiser, loss)
            return loss

        torch.set_num_threads(cores())
        fit(
            "Training the head",
            self.monitor.train(),
            [optimiser],
            recipe.cached_steps,
            lambda steps: (
                draw_batch(banks[s % len(banks)], recipe.cached_batch, self.rng(_DRAWS, s))
                for s in steps
            ),
            update,
            self.path("head", exclude=_LIVE_FIELDS | _FINAL_FIELDS),
            recipe.seed,
        )

    def fit_live(self) -> None:
        recipe = self.recipe
        tuned: nn.Module = nn.Identity()
        detection = None
        if recipe.form != "shared":
            detector = layers.load_detector(self.detector, fuse=False)
            detector.to(self.device, memory_format=torch.channels_last)
            self.layers = tuned = detector.model[: self.monitor.depth]
            if recipe.form == "joint":
                tuned, detection = (
                    detector,
                    DetectionTask(detector, self.images, 2 * recipe.views.size[0]),
                )
        for name, parameter in tuned.named_parameters():
            parameter.requires_grad_(".dfl" not in name)
        # Batches are small, so batch norm keeps the statistics that it has, where it has any.
        model = nn.ModuleList([self.monitor.train(not recipe.cached_steps), tuned.eval()])
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(trained, recipe.live_learning_rate, weight_decay=0)

        def update(pairs: Pairs, step: int) -> Tensor:
            loss = self.loss(
                self.read(pairs.views, self.layers), pairs, (step + 1) / recipe.live_steps
            )
            if detection is not None:
                loss += recipe.detection_weight * detection.loss()
            descend(optimiser, loss)
            return loss

        torch.set_num_threads(max(cores() // 2, 1))
        fit(
            "Training on fresh views",
            model,
            [optimiser],
            recipe.live_steps,
            lambda steps: generate(
                lambda index: self.pairs(
                    _LIVE, ranks.share(recipe.live_batch // GROUP), index // ranks.count(), index
                ),
                [*map(ranks.own_index, steps)],
            ),
            update,
            self.path("tuned", exclude=_FINAL_FIELDS),
            recipe.seed,
        )
        if detection is not None:
            self.inputs = digest(self.inputs, recipe.model_dump_json())
            self.detector = self.work / f"joint-{self.inputs}.pt"
            detection.save(self.detector)

    @torch.no_grad()
    def describe(self, views: Tensor) -> Tensor:
        return self.monitor.describe(self.read(views, self.layers))[0]

    def fit_retention(self) -> None:
        torch.set_num_threads(1)
        scenes = retention.measure_retention(
            lambda index: retention.make_scene(
                self.pool, self.recipe.views, self.rng(_SCENES, index)
            ),
            range(
                ranks.rank(), self.recipe.retention_frames // retention.SCENE_VIEWS, ranks.count()
            ),
            cache(lambda: plain_detector(self.detector, str(self.device))),
            self.path("retention", include={"seed", "views"}),
        )
        samples = ranks.collect([(self.describe(views).cpu(), counts) for views, counts in scenes])
        torch.manual_seed(self.recipe.seed)
        retention.fit_retention(self.monitor, samples)

    @torch.no_grad()
    def threshold(self) -> float:
        """The S_deg that healthy views of held-out images exceed at the false-alarm rate."""
        if not self.monitor.prototype.any():
            raise DegmanError(
                "training met no pristine view after its warm-up; train for more steps"
            )

        def healthy(index: int) -> Image:
            rng = self.rng(_HEALTHY, index)
            views = self.recipe.view_recipes
            return Shot.draw(self.held_out, views[index % len(views)], rng).view([], rng)

        views = generate(healthy, range(min(10 * len(self.held_out), 1000)))
        embeddings = self.monitor.judge(
            torch.cat([self.describe(torch.as_tensor(view)[None]) for view in views])
        ).embedding
        scores = s_deg(embeddings, self.monitor.prototype)
        return float(scores.quantile(1 - self.recipe.false_alarm_rate).clamp(1e-3, 1.9))

    def weights(self, threshold: float) -> WeightFile:
        about = {
            "architecture": self.architecture.model_dump(),
            "threshold": threshold,
            "detector": self.detector.name,
            "images": len(self.pool) + len(self.held_out),
            "recipe": self.recipe.model_dump(),
        }
        if self.teacher:
            about["succeeds"] = [self.teacher.identity, *self.recipe.also_succeeds]
        tensors = dump_tensors(self.monitor)
        if self.recipe.form == "auxiliary":
            own = self.layers
            if not self.recipe.live_steps:
                own = layers.load_detector(self.detector, fuse=False).model[: self.monitor.depth]
            tensors |= dump_tensors(nn.ModuleDict({"layers": own}))
        else:
            about["probe_depth"] = self.monitor.depth
            tensors["probe"] = layers.probe_response(self.layers).numpy()
        return WeightFile("monitor", about, tensors)
