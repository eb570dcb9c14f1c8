"""Two CPU processes under torchrun against one. Run as a script, this file is such a process."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from degman_core import Pipeline
from degman_core.config import validated
from degman_core.degradations import degrade
from degman_core.models.weights import WeightFile
from degman_core.training import ranks
from degman_core.training.loop import descend
from degman_core.training.monitor.bank import draw_batch
from degman_core.training.monitor.recipe import MonitorRecipe
from degman_core.training.monitor.trainer import MonitorTrainer

RECIPE = {
    "views": {"size": [128, 96]},
    "frame_sizes": [],
    "cached_views": 512,
    "cached_steps": 120,
    "cached_batch": 64,
    "retention_frames": 32,
}


def torchrun(*words):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, *launcher.split(), *map(str, words)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def one_step(detector, images, work):
    """The loss and the gradients, without dropout and batch statistics, which are a rank's own."""
    with ranks.joined("cpu", work) as device:
        trainer = MonitorTrainer(validated(MonitorRecipe, RECIPE), detector, images, work, device)
        pairs = draw_batch(trainer.bank()[0], 64, np.random.default_rng(0))
        monitor = trainer.monitor.eval()
        loss = trainer.loss([pairs.views.float()], pairs, 1.0)
        descend(torch.optim.SGD(monitor.parameters(), 0.0), loss)
        gradients = {name: value.grad for name, value in monitor.named_parameters()}
        return len(pairs.views), loss.detach(), gradients, monitor.prototype


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


def test_two_ranks_take_the_step_that_one_does(yolo11n, images, work, tmp_path):
    torchrun(__file__, yolo11n, images, work)
    views, *alone = one_step(yolo11n, images, tmp_path)
    for rank in range(2):
        own_views, *together = torch.load(work / f"step-{rank}.pt")
        assert own_views == views // 2
        torch.testing.assert_close(together, alone, rtol=1e-2, atol=1e-4)


def test_the_monitor_command_trains_in_both_stages_and_writes_once(yolo11n, images, work, kitti):
    (recipe := work / "monitor.yaml").write_text(
        yaml.safe_dump(RECIPE | {"live_steps": 3, "live_batch": 16})
    )
    out = work / "monitor.safetensors"
    options = ["--detector", yolo11n, "--recipe", recipe, "--out", out, "--work", work]
    assert torchrun("-m", "degman_core", "train", "monitor", images, *options).count("Wrote") == 1
    pipeline = Pipeline.load(yolo11n, monitor=out, backend="torch", device="cpu")
    noisy = degrade(kitti[0], "sensor_noise", 6, np.random.default_rng(0))
    assert pipeline(noisy).s_deg > 2 * pipeline(kitti[0]).s_deg


def test_the_enhancer_command_pretrains_and_adapts(yolov8n, images, work):
    paired = {"steps": 3, "batch": 4, "check_scenes": 1, "views": {"size": [96, 96]}}
    unpaired = {"size": 64, "restoration_steps": 2, "modulation_steps": 2, "keep_last": True}
    (recipe := work / "enhancer.yaml").write_text(
        yaml.safe_dump({"paired": paired, "adaptation": "unpaired", "unpaired": unpaired})
    )
    out = work / "enhancer.safetensors"
    options = ["--detector", yolov8n, "--recipe", recipe, "--out", out, "--work", work]
    folders = ["--clear", images, "--degraded", images]
    assert (
        torchrun("-m", "degman_core", "train", "enhancer", *folders, *options).count("Wrote") == 1
    )
    assert WeightFile.load(out, "enhancer").tensors["generators.1.leave.weight"].any()


if __name__ == "__main__":
    paths = [*map(Path, sys.argv[1:])]
    torch.save(one_step(*paths), paths[2] / f"step-{os.environ['RANK']}.pt")
