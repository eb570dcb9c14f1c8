import cv2
import numpy as np
import pytest
import torch
import yaml
from torchvision.models.segmentation import deeplabv3_resnet50

from degman_core import DegmanError, Pipeline
from degman_core.cli import main
from degman_core.degradations import degrade
from degman_core.evaluation.datasets import load_dataset
from degman_core.frames.files import list_images, read_image
from degman_core.frames.letterbox import Letterbox
from degman_core.models.detector import load_detector, normalise, run_layers
from degman_core.models.enhancer import Enhancer
from degman_core.models.generator import Generator, attach
from degman_core.models.tapping import Taps, gram
from degman_core.models.weights import SHIPPED_ENHANCER, WeightFile
from degman_core.perception.repair import Repair, equalise
from degman_core.training.enhancer import paired
from degman_core.training.enhancer.check import accepts, clearly_positive, real_gain, real_trials
from degman_core.training.enhancer.labels import LabelledPool
from degman_core.training.enhancer.scenes import crop
from degman_core.training.enhancer.trainer import EnhancerTrainer
from degman_core.training.enhancer_recipe import EnhancerRecipe, PairedRecipe, UnpairedRecipe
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
    words = ["train", "enhancer", "--recipe", folder / "recipe.yaml", "--out", out, *options]
    assert main([*map(str, words)]) == 0
    return out


def test_a_gram_matrix_never_mixes_images():
    features = torch.randn(3, 4, 5, 6, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        gram(features)[1, 2, 3], (features[1, 2] * features[1, 3]).sum() / 120
    )


def test_a_new_enhancer_is_the_identity_on_negative_features_too(images, yolo11n, kitti, tmp_path):
    detector = load_detector(yolo11n)
    pool = LabelledPool(
        ImagePool.prepare(images, tmp_path), detector, [64, 96], tmp_path / "labels"
    )
    enhancer = paired.new_enhancer(
        detector,
        lambda n: paired.make_batch(pool, PairedRecipe(), 640, 2, np.random.default_rng(n)),
        0,
    )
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
        "adaptation": "unpaired",
        "unpaired": {
            "size": 96,
            "restoration_steps": 1,
            "modulation_steps": 0,
            "generator_rate": 0.5,
        },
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
    recipe = {
        "paired": {"steps": 4, "check_scenes": 1},
        "adaptation": "unpaired",
        "unpaired": unpaired,
    }
    out = train(recipe, tmp_path, "--clear", images, "--degraded", foggy, "--detector", yolov8n)
    assert WeightFile.load(out, "enhancer").about["architecture"]["generators"] == 2
    pipeline = Pipeline.load(yolov8n, enhancer=out)
    pipeline.self_test()
    assert pipeline(degrade(kitti[0], "fog", 4, np.random.default_rng(0))).enhanced


@pytest.mark.parametrize("seed", range(20))
def test_a_crops_labels_stay_on_their_object(seed):
    rng = np.random.default_rng(seed)
    image = np.zeros((300, 400, 3), np.uint8)
    image[90:180, 100:240] = 255
    example = image, np.array([[0.25, 0.3, 0.6, 0.6, 0.9]])
    view, labels = crop(example, (192, 128), rng.uniform(100, 500), rng)
    left, top, width, height = cv2.boundingRect((view[..., 0] > 127).astype(np.uint8))
    if len(labels):
        np.testing.assert_allclose(
            labels[0], [left, top, left + width, top + height, 0.9], atol=1.5
        )
    else:
        assert (view > 127).mean() < 0.3


def test_the_label_free_check_agrees_with_real_labels(data, images, yolo11n, tmp_path):
    """Real fog. One enhancer is the shipped one, and the other has lost most of its contrast."""
    dataset = load_dataset(data / "dawn", "train", None)
    examples = dataset.examples[::8]
    (tmp_path / "fog").mkdir()
    for number, example in enumerate(examples):
        (tmp_path / f"fog/{number:02}.jpg").symlink_to(example.path)
    trainer = EnhancerTrainer(EnhancerRecipe(), yolo11n, images, tmp_path, torch.device("cpu"))
    pool = trainer.label(ImagePool.prepare(tmp_path / "fog", tmp_path), (1.25, 1.5), equalise)
    better, worse = (
        Enhancer.from_weights(WeightFile.load(SHIPPED_ENHANCER, "enhancer"), trainer.detector)
        for _ in range(2)
    )
    worse.tone.predict.bias.data[0] -= 8
    good, bad = (
        real_trials(trainer.engine(enhancer), pool, Repair(features=True))
        for enhancer in (better, worse)
    )

    def found(trials):
        hits = 0
        for trial, example in zip(trials, examples, strict=True):
            size = Letterbox.fit(read_image(example.path).shape[1::-1], 640).content
            sure = trial.repaired.select(trial.repaired.confidence > 0.25)
            hits += dataset.truth(example, size, trainer.spec.names).found_in(sure, 0.5).sum()
        return hits

    assert found(good) > 1.1 * found(bad)
    assert clearly_positive(real_gain(bad, good), 1)
    assert not clearly_positive(real_gain(good, bad), 1)
    equalised = real_trials(trainer.engine(better), pool, Repair(picture=True))
    on_top = real_trials(trainer.engine(better), pool, Repair(True, True))
    assert found(on_top) > 1.1 * found(bad)
    assert accepts(on_top, bad, equalised)
    assert not accepts(bad, good, equalised)
    assert not accepts(good, good, equalised)


def test_self_training_mends_a_spoilt_enhancer(images, foggy, yolo11n, tmp_path):
    own = {"steps": 40, "batch": 2, "size": (192, 128), "learning_rate": 0.002}
    recipe = EnhancerRecipe(self_training=own)
    trainer = EnhancerTrainer(recipe, yolo11n, images, tmp_path, torch.device("cpu"))
    spoilt = Enhancer.from_weights(WeightFile.load(SHIPPED_ENHANCER, "enhancer"), trainer.detector)
    spoilt.tone.predict.bias.data[0] -= 14
    pool = trainer.label(ImagePool.prepare(foggy, tmp_path), (1, 1.25), equalise)
    before, after = (
        real_trials(trainer.engine(enhancer), pool, Repair(True, True))
        for enhancer in (spoilt, trainer.self_trained(spoilt, pool, ""))
    )
    assert real_gain(before, after).mean() > 0.1
