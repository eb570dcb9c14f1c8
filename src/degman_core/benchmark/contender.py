"""One contender's process. It takes its entry as an argument, and a frame's file on each line."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
from pydantic import BaseModel

from degman_core.camera.gate import Gate
from degman_core.camera.stream import RepeatDetector
from degman_core.config import PipelineSettings
from degman_core.frames import decode_image
from degman_core.frames.frame import Image
from degman_core.perception.pipeline import Pipeline, run_together
from degman_core.runtime.compiled import CompiledEngine
from degman_core.runtime.spec import Size

# Takes a frame. Gives the seconds spent before and in inference, and the number of boxes.
Detect = Callable[[Image], tuple[float, float, int]]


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
    pipeline, gate, repeats = Pipeline.from_settings(entry.settings), Gate(), RepeatDetector()
    if entry.size and isinstance(pipeline.engine, CompiledEngine):
        # As `degman build --size` does, since the rivals' exports are for one size too.
        pipeline.engine.build(entry.size)

    def detect(bgr: Image) -> tuple[float, float, int]:
        began = time.perf_counter()
        prepared = pipeline.prepare(bgr)
        ready = time.perf_counter()
        (outputs,) = run_together([(pipeline, prepared)])
        inferred = time.perf_counter()
        result = pipeline.judge(prepared, outputs)
        gate.observe(began, result, repeats.is_repeat(bgr))
        return ready - began, inferred - ready, len(result.detections)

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

    def detect(bgr: Image) -> tuple[float, float, int]:
        (result,) = model.predict(bgr, verbose=False, **options)
        boxes = result.boxes.cpu().numpy()
        # Ultralytics sets its own number when it first predicts.
        if entry.threads and torch.get_num_threads() != entry.threads:
            torch.set_num_threads(entry.threads)
        return result.speed["preprocess"] / 1000, result.speed["inference"] / 1000, len(boxes)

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
        began = time.perf_counter()
        bgr = decode_image(message)
        decode = time.perf_counter() - began
        prepare, infer, boxes = detect(bgr)
        total = time.perf_counter() - began
        answer = {
            "seconds": [total, decode, prepare, infer, total - decode - prepare - infer],
            "boxes": boxes,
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
