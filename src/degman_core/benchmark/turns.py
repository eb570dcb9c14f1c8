"""Running the contenders. They take short turns, so that all meet the same machine."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from tqdm import tqdm

from degman_core.benchmark.contender import Entry
from degman_core.config import PipelineSettings
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.machine import cores
from degman_core.perception.pipeline import Pipeline
from degman_core.runtime.spec import Size

Encoding = Literal["bgr", "bayer", "jpeg"]
STAGES = ("decode", "prepare", "infer", "finish")

_TURN = 10
# Each turn starts with frames that are not counted, as caches and thread pools have gone cold.
_WARM_UP = 2
# For the last contender's threads to stop spinning.
_PAUSE = 0.1


def entries(pipeline: Pipeline, size: Size) -> list[Entry]:
    """degman as it is set up, and Ultralytics on the same device."""
    settings, engine = pipeline.settings, pipeline.engine
    floating = settings.model_copy(update={"precision": "auto"})
    int8 = settings.model_copy(update={"precision": "int8"})
    padded = engine.spec.letterbox(size).padded
    shape: dict[str, Any] = {"imgsz": padded[::-1], "device": engine.device}
    on_device = {"device": engine.device}
    found = [Entry(name="degman", settings=floating if settings == int8 else settings, size=padded)]
    if not pipeline.has_detector:
        return found

    def rival(name: str, like: PipelineSettings = floating, **options: Any) -> None:
        found.append(Entry(name=f"Ultralytics {name}", settings=like, **options))

    rival(".pt", predict=on_device)
    if engine.device == "cpu":
        threads = settings.threads or cores()
        rival(f".pt, {threads} threads", predict=on_device, threads=threads)
        library, export = "OpenVINO", shape | {"format": "openvino"}
    else:
        rival(".pt, FP16", predict=on_device | {"quantize": 16})
        library, export = "TensorRT", shape | {"format": "engine", "quantize": 16}
    rival(library, predict=shape, export=export)
    if settings.int8_data:
        found.append(Entry(name="degman, INT8", settings=int8, size=padded))
        rival(f"{library}, INT8", int8, predict=shape, export=export | {"quantize": 8})
    return found


def benchmark(
    field: Sequence[Entry], frames: Sequence[Image], encoding: Encoding, count: int
) -> list[dict[str, Any]]:
    """A row for each entry: its figures, or its `error`."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        messages = [
            _message(frame, encoding, Path(folder, str(index)))
            for index, frame in enumerate(frames)
        ]
        contenders = []
        for entry in tqdm(field, "Building and starting", leave=False, disable=None):
            # The first process fills the caches, so that the second starts warm.
            with closing(_Contender(entry, messages)) as contender:
                contender.start()
            if not contender.error:
                contender = stack.enter_context(closing(_Contender(entry, messages)))
                contender.start()
            contenders.append(contender)
        if contenders[0].error:
            raise DegmanError(contenders[0].error)
        for done in tqdm(range(0, count, _TURN), "Timing", leave=False, disable=None):
            for contender in contenders:
                time.sleep(_PAUSE)
                contender.take_turn(min(_TURN, count - done))
    rows = [contender.figures() for contender in contenders]
    timed = [(entry, row) for entry, row in zip(field, rows, strict=True) if "error" not in row]
    ours = {entry.is_int8: row["median_ms"] for entry, row in timed if entry.predict is None}
    for entry, row in timed:
        if entry.predict is not None and entry.is_int8 in ours:
            row["ratio"] = row["median_ms"] / ours[entry.is_int8]
    return rows


def _message(bgr: Image, encoding: Encoding, file: Path) -> dict[str, Any]:
    """The fields of the ROS message that a camera would send, with its data in the file."""
    if encoding == "jpeg":
        file.write_bytes(cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
        return {"file": str(file), "format": "jpeg"}
    height, width = bgr.shape[:2]
    pixels, name = bgr, "bgr8"
    if encoding == "bayer":
        y, x = np.indices((height, width))
        pixels, name = bgr[y, x, 2 - y % 2 - x % 2], "bayer_rggb8"
    file.write_bytes(pixels.tobytes())
    layout = {"width": width, "height": height, "step": pixels.size // height}
    return {"file": str(file), "encoding": name, **layout}


class _Contender:
    def __init__(self, entry: Entry, messages: list[dict[str, Any]]) -> None:
        self.error = ""
        self._name, self._messages = entry.name, cycle(messages)
        self._answers: list[Any] = []
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._started = time.perf_counter()
        self._process: Any = subprocess.Popen(
            [sys.executable, "-m", "degman_core.benchmark.contender", entry.model_dump_json()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def start(self) -> None:
        self._ask(1)
        self._start_up = time.perf_counter() - self._started

    def take_turn(self, frames: int) -> None:
        self._answers += self._ask(_WARM_UP + frames)[_WARM_UP:]

    def figures(self) -> dict[str, Any]:
        if self.error:
            return {"name": self._name, "error": self.error}
        total, *stages = 1000 * np.array([answer["seconds"] for answer in self._answers]).T
        return {
            "name": self._name,
            "engine": self._answers[-1]["engine"],
            "median_ms": np.median(total),
            "p99_ms": np.quantile(total, 0.99),
            "stages_ms": dict(zip(STAGES, np.median(stages, 1), strict=True)),
            "boxes": np.mean([answer["boxes"] for answer in self._answers]),
            "memory_mb": max(answer["memory"] for answer in self._answers) / 1e6,
            "start_up_s": self._start_up,
            "imports_torch": self._answers[-1]["torch"],
        }

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()

    def _ask(self, frames: int) -> list[Any]:
        if self.error:
            return []
        with suppress(BrokenPipeError):
            for message in islice(self._messages, frames):
                print(json.dumps(message), file=self._process.stdin)
            self._process.stdin.flush()
        answers = [json.loads(line) for line in islice(self._process.stdout, frames)]
        if len(answers) < frames:
            status = self._process.wait()
            self._log.seek(0)
            self.error = [f"ended with status {status}", *self._log.read().splitlines()][-1]
        return answers
