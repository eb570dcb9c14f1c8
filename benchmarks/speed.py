"""Frame-to-result time beside Ultralytics, each contender in a process of its own.

python benchmarks/speed.py FOOTAGE --detector WEIGHTS
"""

import itertools
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import cyclopts
import numpy as np

from degman_core import Pipeline
from degman_core.engines import open_engine
from degman_core.engines.spec import Parts
from degman_core.frames import open_source

HD = (1280, 720)


def _times(
    calls: dict[str, Callable[[Any], Any]], footage: Path, size: tuple[int, int] = HD
) -> dict[str, float]:
    """Median milliseconds. The calls take turns, so that they meet the same machine."""
    frames = [
        cv2.resize(image, size) for image in itertools.islice(open_source(footage).images(), 10)
    ]
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for frame in frames * 8:
        for name, call in calls.items():
            began = time.perf_counter()
            call(frame)
            seconds[name].append(time.perf_counter() - began)
    return {name: 1000 * float(np.median(values[10:])) for name, values in seconds.items()}


def _ultralytics(footage: Path, detector: Path, exported: bool) -> dict[str, float]:
    from ultralytics import YOLO

    with tempfile.TemporaryDirectory() as folder:
        model = YOLO(shutil.copy(detector, folder))
        if exported:
            model = YOLO(model.export(format="openvino", imgsz=(384, 640)), task="detect")
        name = "Ultralytics on OpenVINO" if exported else "Ultralytics .pt"
        return _times(
            {name: lambda frame: model.predict(frame, imgsz=(384, 640), verbose=False)}, footage
        )


def _degman(footage: Path, detector: Path, size: tuple[int, int]) -> dict[str, float]:
    return _times({f"degman, {size[0]}x{size[1]}": Pipeline.load(detector)}, footage, size)


def _graphs(footage: Path, detector: Path) -> dict[str, float]:
    full, bare = Pipeline.load(detector).engine, open_engine(Parts(detector))
    variants = {
        "detector": (bare, False),
        "+ monitor": (full, False),
        "+ monitor + enhancer": (full, True),
    }
    calls = {}
    for name, (engine, enhanced) in variants.items():
        engine.tune([np.zeros((384, 640, 3), np.uint8)], enhanced, wait=True)
        calls[f"Graph: {name}"] = lambda frame, e=engine, repair=enhanced: e.run([frame], repair)
    return _times(calls, footage, (640, 384))


def main(footage: Path, detector: Path) -> None:
    jobs = [(_ultralytics, False), (_ultralytics, True), (_graphs,)]
    jobs += [(_degman, size) for size in (HD, (640, 480), (1242, 375), (3840, 2160))]
    results = {}
    for job, *options in jobs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results |= process.submit(job, footage, detector, *options).result()
    for name, milliseconds in results.items():
        print(f"{name:<32}{milliseconds:6.1f} ms")


if __name__ == "__main__":
    cyclopts.run(main)
