"""UFEM in a classifier: ResNet-18 under fog or motion blur.

    python examples/resnet_ufem.py TRAINING_IMAGES TEST_IMAGES --corruption fog

A generator is pre-trained on synthetic pairs, and the paper's two unpaired stages go on from it, or
from the identity with `--pairs 0`. Training uses degman's own operators, and the test the
benchmark's. Needs timm and the eval extra.
"""

import tempfile
from pathlib import Path

import cv2
import cyclopts
import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional

from degman_core.degradations import degrade
from degman_core.evaluation.corruptions import corrupter
from degman_core.evaluation.statistics import share_with_interval
from degman_core.frames import open_source
from degman_core.frames.frame import Image
from degman_core.models.detector import normalise
from degman_core.models.generator import Generator, attach
from degman_core.models.tapping import Taps
from degman_core.training.enhancer_recipe import UnpairedRecipe
from degman_core.training.images import ImagePool
from degman_core.training.loop import descend, fit
from degman_core.training.unpaired import Domain, UnpairedTrainer

SIDE, CROP, COUNT = 224, 96, 100
LAYERS = ("maxpool", "layer1", "layer2", "layer3")
OWN_OPERATOR = {"fog": "fog", "motion_blur": "shake"}


def small_images(folder: Path) -> list[Image]:
    return [
        cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        for image in open_source(folder).images()
    ]


def preprocess(bgr: Tensor) -> Tensor:
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (normalise(bgr) - mean) / spread


def domain(images: list[Image], folder: Path) -> Domain:
    folder.mkdir()
    for number, image in enumerate(images):
        cv2.imwrite(str(folder / f"{number}.png"), image)
    return Domain(ImagePool.prepare(folder, folder.parent), preprocess, SIDE)


def pretrain(
    taps: Taps, images: list[Image], operator: str, steps: int, checkpoint: Path
) -> Generator:
    """Teach a generator to give a degraded crop the deeper features of its clean self."""
    torch.manual_seed(0)
    generator = Generator(64).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(generator.parameters(), 2e-3)

    def batch(step: int) -> list[Tensor]:
        rng, pairs = np.random.default_rng(step), []
        for index, top, left in rng.integers([len(images), SIDE - CROP, SIDE - CROP], size=(8, 3)):
            crop = images[index][top : top + CROP, left : left + CROP]
            pairs.append((crop, degrade(crop, operator, rng.uniform(1.5, 4.5), rng)))
        return [preprocess(torch.from_numpy(np.stack(side))) for side in zip(*pairs, strict=True)]

    def update(pair: list[Tensor], step: int) -> Tensor:
        clean, degraded = pair
        repaired = taps(degraded, 3, generator(taps(degraded, 1)[0]))
        loss = sum(map(functional.l1_loss, repaired[1:], taps(clean, 3)[1:]), torch.zeros(()))
        descend(optimiser, loss)
        return loss

    fit(
        "Pre-training",
        generator,
        [optimiser],
        steps,
        lambda todo: map(batch, todo),
        update,
        checkpoint,
        0,
    )
    return generator


def main(
    training: Path, test: Path, corruption: str = "fog", pairs: int = 600, steps: int = 100
) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).to(
        memory_format=torch.channels_last
    )
    taps, corrupt = Taps(model, LAYERS), corrupter(None)

    @torch.no_grad()
    def predict(images: list[Image]) -> Tensor:
        return torch.cat(
            [
                model(preprocess(batch)).argmax(1)
                for batch in torch.from_numpy(np.stack(images)).split(8)
            ]
        )

    clean = small_images(test)
    expected, corrupted = predict(clean), [corrupt(image, corruption, 3) for image in clean]

    def report(name: str, generators: list[Generator]) -> None:
        with attach(model, LAYERS[0], torch.nn.Sequential(*generators)):
            agrees = (predict(corrupted) == expected).numpy()
        print(f"{name}: top-1 agreement {share_with_interval(agrees)}")

    report("Without UFEM", [])
    images, operator, rng = (
        small_images(training),
        OWN_OPERATOR[corruption],
        np.random.default_rng(0),
    )
    half = min(COUNT, len(images) // 2)
    degraded = [degrade(image, operator, 3, rng) for image in images[half : 2 * half]]
    recipe = UnpairedRecipe(
        size=CROP, restoration_steps=steps, modulation_steps=steps, checkpoints=1
    )
    with tempfile.TemporaryDirectory() as folder:
        work, start = Path(folder), []
        if pairs:
            start = [pretrain(taps, images, operator, pairs, work / "pairs")]
            report("Pre-trained", start)
        domains = domain(images[:half], work / "clear"), domain(degraded, work / "degraded")
        for name, generators in UnpairedTrainer(taps, *domains, recipe).candidates(work, start):
            report(name, generators)


if __name__ == "__main__":
    cyclopts.run(main)
