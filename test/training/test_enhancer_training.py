import cv2
import numpy as np
import pytest
import torch
import yaml
from torchvision.models.segmentation import deeplabv3_resnet50

from degman_core import DegmanError, Pipeline
from degman_core.cli import main
from degman_core.degradations import degrade
from degman_core.frames.files import list_images, read_image
from degman_core.models.detector import load_detector, normalise, run_layers
from degman_core.models.generator import Generator, attach
from degman_core.models.tapping import Taps, gram
from degman_core.models.weights import SHIPPED_ENHANCER, WeightFile
from degman_core.training.enhancer import paired
from degman_core.training.enhancer import trainer as enhancer_trainer
from degman_core.training.enhancer_recipe import PairedRecipe, UnpairedRecipe
from degman_core.training.images import ImagePool
from degman_core.training.unpaired import Domain, UnpairedTrainer


@pytest.fixture(scope="module")
def foggy(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("foggy")
    for seed, path in enumerate(list_images(images)[12:22]):
        cv2.imwrite(
            str(folder / path.name),
            degrade(read_image(path), "fog", 4, np.random.default_rng(seed)),
        )
    return folder


def train(recipe, folder, *options):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    out = folder / "enhancer.safetensors"
    assert (
        main(
            list(
                map(
                    str,
                    [
                        "train",
                        "enhancer",
                        "--recipe",
                        folder / "recipe.yaml",
                        "--out",
                        out,
                        *options,
                    ],
                )
            )
        )
        == 0
    )
    return out


def test_a_gram_matrix_never_mixes_images():
    features = torch.randn(3, 4, 5, 6, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        gram(features)[1, 2, 3], (features[1, 2] * features[1, 3]).sum() / 120
    )


def test_a_new_enhancer_is_the_identity_on_negative_features_too(images, yolo11n, kitti, tmp_path):
    detector = load_detector(yolo11n)
    enhancer = paired.new_enhancer(detector, ImagePool.prepare(images, tmp_path), PairedRecipe(), 0)
    image = normalise(torch.from_numpy(kitti[0][None, :224, :320].copy()))
    plain = run_layers(detector.model[:3], image)
    assert plain[-1].min() < 0
    torch.testing.assert_close(enhancer(image, plain)[-1], plain[-1], atol=1e-3, rtol=1e-3)


def test_ufem_trains_in_and_attaches_to_a_segmentation_model(images, foggy, tmp_path):
    torch.manual_seed(0)
    model = deeplabv3_resnet50(weights_backbone=None, num_classes=3)
    taps = Taps(
        model, ["backbone.maxpool", "backbone.layer1.0", "backbone.layer1.2", "backbone.layer2.0"]
    )
    clear, degraded = (
        Domain(ImagePool.prepare(folder, tmp_path), normalise, 128) for folder in (images, foggy)
    )
    recipe = UnpairedRecipe(size=64, restoration_steps=6, modulation_steps=40, generator_rate=1e-3)
    trainer = UnpairedTrainer(taps, clear, degraded, recipe)
    candidates = dict(trainer.candidates(tmp_path))
    assert [len(generators) for generators in candidates.values()] == [1, 1, 2, 2]
    ufem = torch.nn.Sequential(*candidates["stage 2, step 40"])
    resumed = torch.nn.Sequential(*dict(trainer.candidates(tmp_path))["stage 2, step 40"])
    torch.testing.assert_close(resumed.state_dict(), ufem.state_dict())

    many = recipe.model_copy(update={"batch": 32})
    wanted, given = (
        taps(domain.batch(many, np.random.default_rng(1)), 1)[0] for domain in (clear, degraded)
    )
    before, after = (
        (gram(f).mean(0) - gram(wanted).mean(0)).abs().mean() for f in (given, ufem(given))
    )
    assert after < before

    image = torch.rand(1, 3, 70, 90)
    plain = model(image)["out"]
    with attach(model, "backbone.maxpool", Generator(64)):
        torch.testing.assert_close(model(image)["out"], plain)
    with attach(model, "backbone.maxpool", ufem):
        assert not torch.equal(model(image)["out"], plain)
    with pytest.raises(DegmanError, match="no layer 'trunk'"):
        attach(model, "trunk", ufem)


def test_adaptation_says_when_it_found_nothing_better(images, foggy, yolo11n, tmp_path, capsys):
    recipe = {
        "unpaired": {
            "size": 96,
            "restoration_steps": 1,
            "modulation_steps": 0,
            "generator_rate": 0.5,
        }
    }
    out = train(recipe, tmp_path, "--clear", images, "--degraded", foggy, "--detector", yolo11n)
    assert "Found nothing better" in capsys.readouterr().out
    assert (
        WeightFile.load(out, "enhancer").identity
        == WeightFile.load(SHIPPED_ENHANCER, "enhancer").identity
    )


def test_another_detector_is_pretrained_then_adapted_and_exports(
    images, foggy, yolov8n, kitti, tmp_path
):
    unpaired = {"size": 96, "restoration_steps": 2, "modulation_steps": 2, "keep_last": True}
    recipe = {"paired": {"steps": 4, "check_scenes": 1}, "unpaired": unpaired}
    out = train(recipe, tmp_path, "--clear", images, "--degraded", foggy, "--detector", yolov8n)
    assert WeightFile.load(out, "enhancer").about["architecture"]["generators"] == 2
    pipeline = Pipeline.load(yolov8n, enhancer=out)
    pipeline.self_test()
    assert pipeline(degrade(kitti[0], "fog", 4, np.random.default_rng(0))).enhanced


def test_a_checkpoint_that_passes_the_check_is_kept(images, foggy, yolo11n, tmp_path, monkeypatch):
    # The starting enhancer scores 0 on each image, and the one candidate 1.
    scores = iter([np.zeros(10), np.ones(10)])
    monkeypatch.setattr(enhancer_trainer, "mirror_agreement", lambda *_: next(scores))
    unpaired = {"size": 96, "restoration_steps": 1, "modulation_steps": 0}
    recipe = {"paired": {"check_scenes": 1}, "unpaired": unpaired}
    out = train(recipe, tmp_path, "--clear", images, "--degraded", foggy, "--detector", yolo11n)
    adapted = WeightFile.load(out, "enhancer")
    assert adapted.about["outcome"].startswith("Adapted: stage 1, step 1 gives +1.00")
    assert "fog" in adapted.about["regimes"]
    assert adapted.identity != WeightFile.load(SHIPPED_ENHANCER, "enhancer").identity
