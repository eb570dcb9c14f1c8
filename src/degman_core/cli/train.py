"""degman train"""

import shutil
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from degman_core.cli.options import OutputFile
from degman_core.config import DETECTOR, read_yaml
from degman_core.errors import DegmanError
from degman_core.models.locate import locate_detector
from degman_core.storage import replace_keeping

app = App("train", "Train a monitor or an enhancer. Run the same command again to resume.")


@app.command
def monitor(
    images: Path,
    *,
    detector: str = DETECTOR,
    out: OutputFile = Path("monitor.safetensors"),
    recipe: Path | None = None,
    work: Path | None = None,
    device: str = "auto",
) -> None:
    """Train a degradation monitor on clean, unlabelled images.

    Args:
        images: A folder of clean images that show what the detector detects.
        detector: Ultralytics weights, by path or name.
        out: The weight file. An earlier one is moved aside.
        recipe: A YAML file of settings. Without one, a shared head is trained.
        work: The folder for caches and checkpoints; OUT.work by default.
        device: auto, cpu, cuda or cuda:N. Under torchrun, each rank takes its own GPU.
    """
    from degman_core.training import ranks
    from degman_core.training.monitor.recipe import MonitorRecipe
    from degman_core.training.monitor.trainer import MonitorTrainer

    settings = read_yaml(MonitorRecipe, recipe) if recipe else MonitorRecipe()
    work = work or out.with_suffix(".work")
    with ranks.joined(device, work) as own_device:
        trainer = MonitorTrainer(settings, locate_detector(detector), images, work, own_device)
        weights = trainer.train()
        if ranks.rank():
            return
    replace_keeping(out, weights.save)
    if settings.form == "joint":
        detector = str(out.with_suffix(".detector.pt"))
        replace_keeping(Path(detector), partial(shutil.copyfile, trainer.detector))
    print(f"Wrote {out}. Use it with --detector {detector} --monitor {out}; {work} can be deleted.")


@app.command
def enhancer(
    *,
    clear: Path,
    degraded: Path | None = None,
    detector: str = DETECTOR,
    out: OutputFile = Path("enhancer.safetensors"),
    start: Annotated[Path | None, Parameter(alias="--initial")] = None,
    recipe: Path | None = None,
    work: Path | None = None,
    device: str = "auto",
) -> None:
    """Train an enhancer (UFEM) on unlabelled images, with the detector frozen.

    Args:
        clear: A folder of clean images.
        degraded: About 100 unpaired degraded images to adapt to. Without them, only pre-train.
        detector: Ultralytics weights, by path or name.
        out: The weight file. An earlier one is moved aside.
        start: The enhancer to adapt: by default the shipped one if it fits, else a new one.
        recipe: A YAML file of settings.
        work: The folder for caches and checkpoints; OUT.work by default.
        device: auto, cpu, cuda or cuda:N. Under torchrun, each rank takes its own GPU.
    """
    from degman_core.training import ranks
    from degman_core.training.enhancer.trainer import EnhancerTrainer
    from degman_core.training.enhancer_recipe import EnhancerRecipe

    if start and not degraded:
        raise DegmanError("--start needs --degraded: pre-training always begins anew")
    settings = read_yaml(EnhancerRecipe, recipe) if recipe else EnhancerRecipe()
    work = work or out.with_suffix(".work")
    with ranks.joined(device, work) as own_device:
        trainer = EnhancerTrainer(settings, locate_detector(detector), clear, work, own_device)
        weights = trainer.adapt(degraded, start) if degraded else trainer.pretrain()
        if ranks.rank():
            return
    replace_keeping(out, weights.save)
    print(weights.about["outcome"])
    regimes = sorted({*weights.about["regimes"], *weights.about.get("adapted_to", ())})
    print(f"With enhance=auto it repairs: {', '.join(regimes) or 'nothing'}.")
    print(f"Wrote {out}. Use it with --enhancer {out}; {work} can be deleted.")
