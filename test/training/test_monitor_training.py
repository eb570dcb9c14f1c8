import math
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from degman_core import DegmanError, Pipeline
from degman_core.cli import main
from degman_core.config import read_yaml, validated
from degman_core.degradations import degrade
from degman_core.models.detector import load_detector
from degman_core.models.weights import SHIPPED, WeightFile
from degman_core.training import loop
from degman_core.training.enhancer_recipe import EnhancerRecipe
from degman_core.training.images import ImagePool
from degman_core.training.monitor.bank import mirrored
from degman_core.training.monitor.loss import nt_xent
from degman_core.training.monitor.pairs import Pairs
from degman_core.training.monitor.recipe import MonitorRecipe
from degman_core.training.monitor.trainer import MonitorTrainer

RECIPES = Path(__file__).parents[2] / "training"
QUICK = {
    "views": {"size": [128, 96]},
    "frame_sizes": [],
    "cached_views": 512,
    "cached_steps": 120,
    "cached_batch": 64,
    "retention_frames": 32,
}


def train(recipe, detector, images, folder):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    out = folder / "monitor.safetensors"
    words = [
        "train",
        "monitor",
        images,
        "--detector",
        detector,
        "--recipe",
        folder / "recipe.yaml",
        "--out",
        out,
    ]
    assert main(list(map(str, words))) == 0
    return out


def test_held_out_images_are_whole_stretches_of_a_video():
    kept, held = (pool.paths for pool in ImagePool([*range(600)]).split())
    assert sorted(kept + held) == [*range(600)]
    assert len(held) == 50
    assert (np.diff(held) > 1).sum() == 1


def test_mirroring_moves_the_cells_with_their_masks_and_leaves_the_places():
    views, masks = torch.rand(4, 5, 2, 3), torch.rand(4, 2, 2, 3)
    after = mirrored(Pairs(views, None, None, masks, torch.arange(4), None))
    assert torch.equal(after.views[:, :3, :, 0], views[:, :3, :, 2])
    assert torch.equal(after.masks[..., 0], masks[..., 2])
    assert torch.equal(after.views[:, 3:], views[:, 3:])
    assert after.turns.tolist() == [0, 3, 2, 1]


def test_nt_xent_has_the_papers_value():
    embeddings = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    expected = -math.log(math.exp(2) / (math.exp(2) + 2))
    assert nt_xent(embeddings, torch.tensor([0, 0, 1, 1]), 0.5).item() == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("path", sorted(RECIPES.rglob("*.yaml")), ids=lambda path: path.name)
def test_every_recipe_is_valid(path):
    recipe = read_yaml(MonitorRecipe if path.name.startswith("monitor") else EnhancerRecipe, path)
    assert recipe.model_fields_set == yaml.safe_load(path.read_text()).keys()


def test_a_head_for_another_detector_learns_and_attaches_only_there(
    images, yolov8n, yolo11n, kitti, tmp_path
):
    out = train(QUICK, yolov8n, images, tmp_path)
    pipeline = Pipeline.load(yolov8n, monitor=out)
    noisy = degrade(kitti[0], "sensor_noise", 6, np.random.default_rng(0))
    assert pipeline(noisy).s_deg > 2 * pipeline(kitti[0]).s_deg
    with pytest.raises(DegmanError, match=r"trained for yolov8n\.pt"):
        Pipeline.load(yolo11n, monitor=out)


def test_an_interrupted_run_ends_where_an_unbroken_one_does(images, yolo11n, tmp_path, monkeypatch):
    recipe = validated(MonitorRecipe, QUICK | {"cached_views": 256, "cached_steps": 12})
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)

    def run(work, allowed):
        trainer = MonitorTrainer(recipe, yolo11n, images, tmp_path / work, torch.device("cpu"))
        real, budget = trainer.loss, list(range(allowed))
        trainer.loss = lambda *arguments: (budget.pop(), real(*arguments))[1]
        trainer.fit_cached(trainer.bank())
        return trainer.monitor.state_dict()

    with pytest.raises(IndexError):
        run("broken", 8)
    torch.testing.assert_close(run("broken", 4), run("whole", 12))


def test_the_papers_recipe_tunes_its_own_layers_and_needs_no_detector(
    images, yolo11n, kitti, tmp_path
):
    recipe = yaml.safe_load((RECIPES / "monitor-paper.yaml").read_text())
    recipe["views"]["size"] = [96, 96]
    out = train(
        recipe | {"live_steps": 6, "live_batch": 16, "pristine_share": 0.5, "retention_frames": 32},
        yolo11n,
        images,
        tmp_path,
    )
    weights = WeightFile.load(out, "monitor")
    assert weights.about["architecture"]["taps"] == [0, 1, 3, 5, 7, 10]
    original = load_detector(yolo11n, fuse=False).model[0].conv.weight.numpy()
    assert 0 < np.abs(weights.tensors["layers.0.conv.weight"] - original).max() < 0.1
    pipeline = Pipeline.load(None, monitor=out)
    pipeline.self_test()
    reference = Pipeline.load(None, monitor=out, backend="torch", device="cpu")
    assert pipeline(kitti[0]).s_deg == pytest.approx(reference(kitti[0]).s_deg, abs=0.03)


def test_joint_training_gives_a_detector_that_still_detects(images, yolo11n, kitti, tmp_path):
    recipe = QUICK | {
        "form": "joint",
        "cached_views": 256,
        "cached_steps": 10,
        "live_steps": 3,
        "live_batch": 8,
    }
    out = train(recipe, yolo11n, images, tmp_path)
    tuned = out.with_suffix(".detector.pt")
    before, after = (load_detector(path).model[-1].cv3[0][-1].weight for path in (yolo11n, tuned))
    assert not torch.equal(before, after)
    assert len(Pipeline.load(tuned, monitor=out, backend="torch")(kitti[0]).detections) > 0


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_each_shipped_file_records_its_own_recipe(path):
    kind = path.stem.partition("-")[0]
    model = MonitorRecipe if kind == "monitor" else EnhancerRecipe
    recorded = WeightFile.load(path, kind).about["recipe"]
    expected = read_yaml(model, RECIPES / f"{path.stem}.yaml")
    if kind == "enhancer":
        assert (recorded["paired"]["steps"], recorded["seed"]) == (expected.paired.steps, 0)
    else:
        assert validated(model, recorded) == expected
