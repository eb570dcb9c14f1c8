"""UFEM in a classifier: ResNet-18 under fog or motion blur, trained on unpaired images.

    python examples/resnet_ufem.py TRAINING_IMAGES TEST_IMAGES --corruption fog

It trains on degman's own operators, and tests on the benchmark's. Needs timm and the eval extra.
"""

import tempfile
from pathlib import Path

import cv2
import cyclopts
import numpy as np
import timm
import torch
from torch import Tensor

from degman_core.degradations import degrade
from degman_core.evaluation.corruptions import corrupter
from degman_core.evaluation.statistics import share_with_interval
from degman_core.frames import open_source
from degman_core.frames.frame import Image
from degman_core.models.detector import normalise
from degman_core.models.generator import attach
from degman_core.models.tapping import Taps
from degman_core.training.enhancer_recipe import UnpairedRecipe
from degman_core.training.images import ImagePool
from degman_core.training.unpaired import Domain, UnpairedTrainer

SIDE, COUNT = 224, 100
LAYERS = ("maxpool", "layer1", "layer2", "layer3")
OWN_OPERATOR = {"fog": ("fog", 3), "motion_blur": ("shake", 3)}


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


def main(training: Path, test: Path, corruption: str = "fog", steps: int = 300) -> None:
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

    def report(name: str) -> None:
        agrees = (predict(corrupted) == expected).numpy()
        print(f"{name}: top-1 agreement {share_with_interval(agrees)}")

    report("Without UFEM")
    images, rng = small_images(training), np.random.default_rng(0)
    half = min(COUNT, len(images) // 2)
    degraded = [degrade(image, *OWN_OPERATOR[corruption], rng) for image in images[half : 2 * half]]
    recipe = UnpairedRecipe(
        size=128, restoration_steps=steps, modulation_steps=steps, checkpoints=1
    )
    with tempfile.TemporaryDirectory() as work:
        domains = (
            domain(images[:half], Path(work, "clear")),
            domain(degraded, Path(work, "degraded")),
        )
        for name, generators in UnpairedTrainer(taps, *domains, recipe).candidates(Path(work)):
            with attach(model, LAYERS[0], torch.nn.Sequential(*generators)):
                report(name)


if __name__ == "__main__":
    cyclopts.run(main)
