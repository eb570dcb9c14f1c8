"""One contender's process. It takes its entry as an argument, and a frame's file on each line."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import psutil
from pydantic import BaseModel

from degman_core.camera.camera import Camera
from degman_core.camera.lag import Stamps
from degman_core.camera.scoring import score_together, stage
from degman_core.config import PipelineSettings
from degman_core.errors import DegmanError
from degman_core.frames.decode import decode_image, message_bytes
from degman_core.frames.frame import Frame, Image
from degman_core.perception.pipeline import Pipeline
from degman_core.runtime.compiled import CompiledEngine
from degman_core.runtime.spec import Size


class Work(NamedTuple):
    """What a frame took, in seconds, and what came of it."""

    prepare: float
    detect: float
    boxes: int
    repaired: bool = False


# Takes a message, and its decoded picture.
Detect = Callable[[Any, Image], Work]


class Entry(BaseModel, frozen=True):
    name: str
    settings: PipelineSettings
    # Of the letterboxed frames.
    size: Size | None = None
    # The rest is for Ultralytics; without `predict`, the entry is degman's.
    predict: dict[str, Any] | None = None
    export: dict[str, Any] | None = None
    threads: int | None = None

    @property
    def is_int8(self) -> bool:
        return self.settings.precision == "int8"


def _degman(entry: Entry) -> tuple[Detect, str]:
    pipeline, camera = Pipeline.from_settings(entry.settings), Camera(entry.settings)
    if entry.size and isinstance(pipeline.engine, CompiledEngine):
        # As `degman build --size` does, since the rivals' exports are for one size too.
        pipeline.engine.build(entry.size)

    def detect(message: Any, bgr: Image) -> Work:
        began, now = time.perf_counter(), message.stamp
        arrival = camera.arrive(now, Stamps(now, now), message_bytes(message))
        staged = stage(pipeline, Frame(now, bgr), arrival.detect)
        ready = time.perf_counter()
        (scored,) = score_together([staged])
        detected = time.perf_counter()
        if scored.result is None:
            raise DegmanError(scored.error)
        camera.count(arrival, scored)
        result = scored.result
        return Work(ready - began, detected - ready, len(result.detections), result.enhanced)

    return detect, pipeline.engine.description


def _ultralytics(entry: Entry) -> tuple[Detect, str]:
    from degman_core.benchmark.rival import load_model

    model = load_model(Path(entry.settings.detector), entry.export, entry.settings.int8_data)
    options = {
        "conf": entry.settings.confidence,
        "iou": entry.settings.iou,
        **(entry.predict or {}),
    }
    import torch

    def detect(_: Any, bgr: Image) -> Work:
        (result,) = model.predict(bgr, verbose=False, **options)
        boxes = result.boxes.cpu().numpy()
        # Ultralytics sets its own number when it first predicts.
        if entry.threads and torch.get_num_threads() != entry.threads:
            torch.set_num_threads(entry.threads)
        prepare, *detecting = (
            result.speed[name] / 1000 for name in ("preprocess", "inference", "postprocess")
        )
        return Work(prepare, sum(detecting), len(boxes))

    return detect, ""


def main() -> None:
    # Libraries print, so the answers get the pipe to themselves.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    entry = Entry.model_validate_json(sys.argv[1])
    detect, engine = (_degman if entry.predict is None else _ultralytics)(entry)
    process = psutil.Process()
    for line in sys.stdin:
        fields = json.loads(line)
        message = SimpleNamespace(data=Path(fields.pop("file")).read_bytes(), **fields)
        began, used = time.perf_counter(), time.process_time()
        bgr = decode_image(message)
        decode = time.perf_counter() - began
        work = detect(message, bgr)
        total = time.perf_counter() - began
        stages = [decode, work.prepare, work.detect]
        answer = {
            "seconds": [total, time.process_time() - used, *stages, total - sum(stages)],
            "boxes": work.boxes,
            "repaired": work.repaired,
            "memory": process.memory_info().rss,
            "torch": "torch" in sys.modules,
            "engine": engine,
        }
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # The last line of the log becomes the contender's row.
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
