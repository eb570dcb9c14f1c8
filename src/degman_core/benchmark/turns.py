"""Running the contenders. They take short turns, so that all meet the same machine."""

import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from degman_core.benchmark.contender import Entry
from degman_core.config import PipelineSettings
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import cover
from degman_core.frames.source import Source
from degman_core.machine import cores
from degman_core.perception.pipeline import Pipeline
from degman_core.runtime.bundle import locate_bundle
from degman_core.runtime.spec import Size

Encoding = Literal["bgr", "bayer", "jpeg"]
# The fields of the ROS message that a camera would send, with its data in a file.
Message = dict[str, Any]
STAGES = ("decode", "prepare", "detect", "finish")

_TURN = 10
# Each turn starts with frames that are not counted, as caches and thread pools have gone cold.
_WARM_UP = 2
# For the last contender's threads to stop spinning.
_PAUSE = 0.1
# The frames a second that their stamps show.
_RATE = 10
_CROPS = 19


def entries(pipeline: Pipeline, size: Size, compiled: bool = True) -> list[Entry]:
    """degman as it is set up, and Ultralytics on the same device."""
    settings, engine = pipeline.settings, pipeline.engine
    floating = settings.model_copy(update={"precision": "auto"})
    int8 = settings.model_copy(update={"precision": "int8"})
    padded = engine.spec.letterbox(size).padded
    shape: dict[str, Any] = {"imgsz": padded[::-1], "device": engine.device}
    on_device: dict[str, Any] = {"device": engine.device}
    if settings.imgsz:
        on_device["imgsz"] = engine.spec.size
    found = [Entry(name="degman", settings=floating if settings == int8 else settings, size=padded)]
    if not pipeline.has_detector or locate_bundle(settings.detector):
        return found

    def rival(name: str, like: PipelineSettings = floating, **options: Any) -> None:
        found.append(Entry(name=f"Ultralytics {name}", settings=like, **options))

    rival(".pt", predict=on_device)
    if engine.device == "cpu":
        threads = settings.threads or cores()
        rival(f".pt, {threads} threads", predict=on_device, threads=threads)
        library, export = "OpenVINO", shape | {"format": "openvino"}
    else:
        half = on_device | {"quantize": 16, "channels_last": True}
        rival(".pt, FP16", predict=half)
        if compiled:
            rival(".pt, FP16, compiled", predict=half | shape | {"compile": "reduce-overhead"})
        if not importlib.util.find_spec("tensorrt"):
            return found
        library, export = "TensorRT", shape | {"format": "engine", "quantize": 16}
    rival(library, predict=shape, export=export)
    if settings.int8_data:
        found.append(Entry(name="degman, INT8", settings=int8, size=padded))
        rival(f"{library}, INT8", int8, predict=shape, export=export | {"quantize": 8})
    return found


def benchmark(
    field: Sequence[Entry], frames: Iterator[Image], encoding: Encoding, count: int
) -> list[dict[str, Any]]:
    """A row for each entry: its figures, or its `error`. All get the same frames."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        messages = (
            _message(frame, encoding, Path(folder, str(index % (_WARM_UP + _TURN))))
            | {"stamp": (index + 1) / _RATE}
            for index, frame in enumerate(frames)
        )
        contenders, first = [], next(messages)
        for entry in tqdm(field, "Building and starting", leave=False, disable=None):
            contender = stack.enter_context(closing(_Contender(entry, first)))
            # The first process fills the caches, so that the second starts warm.
            if not contender.error and (entry.predict is None or entry.export):
                contender.close()
                contender = stack.enter_context(closing(_Contender(entry, first)))
            contenders.append(contender)
            if contenders[0].error:
                raise DegmanError(contenders[0].error)
        for done in tqdm(range(0, count, _TURN), "Timing", leave=False, disable=None):
            turn = [*islice(messages, _WARM_UP + min(_TURN, count - done))]
            for contender in contenders:
                time.sleep(_PAUSE)
                contender.take_turn(turn)
    if contenders[0].error:
        raise DegmanError(contenders[0].error)
    ours = {c.entry.is_int8: c for c in contenders if c.entry.predict is None and not c.error}
    return [contender.figures(ours.get(contender.entry.is_int8)) for contender in contenders]


def endless(source: Source, size: Size) -> Iterator[Image]:
    """The frames at this size, cropped otherwise on each lap so that none is taken for a repeat."""
    for crop in cycle(range(_CROPS)):
        for picture in source.images():
            top, left = (crop * side // 200 for side in picture.shape[:2])
            yield cover(picture[top:, left:], size)


def _message(bgr: Image, encoding: Encoding, file: Path) -> Message:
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
    def __init__(self, entry: Entry, first: Message) -> None:
        self.entry, self.error = entry, ""
        self._answers: list[Any] = []
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        started = time.perf_counter()
        self._process: Any = subprocess.Popen(
            [sys.executable, "-m", "degman_core.benchmark.contender", entry.model_dump_json()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        self._ask([first])
        self._start_up = time.perf_counter() - started

    def take_turn(self, messages: list[Message]) -> None:
        self._answers += self._ask(messages)[_WARM_UP:]

    def figures(self, ours: "_Contender | None") -> dict[str, Any]:
        if self.error:
            return {"name": self.entry.name, "error": self.error}
        total, cpu, *stages = times = self._milliseconds()
        row = {
            "name": self.entry.name,
            "engine": self._answers[-1]["engine"],
            "median_ms": np.median(total),
            "p99_ms": np.quantile(total, 0.99),
            "cpu_ms": np.median(cpu),
            "stages_ms": dict(zip(STAGES, np.median(stages, 1), strict=True)),
            "boxes": np.mean([answer["boxes"] for answer in self._answers]),
            "repaired": sum(answer["repaired"] for answer in self._answers),
            "memory_mb": max(answer["memory"] for answer in self._answers) / 1e6,
            "start_up_s": self._start_up,
            "imports_torch": self._answers[-1]["torch"],
        }
        if ours and ours is not self:
            ratios, cpu_ratios = times[:2] / ours._milliseconds()[:2]
            low, row["ratio"], high = np.quantile(ratios, [0.25, 0.5, 0.75])
            row |= {"ratio_quartiles": [low, high], "cpu_ratio": np.median(cpu_ratios)}
        return row

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._process.stdin, self._process.stdout, self._log):
            # Messages that were never read are flushed once more.
            with suppress(BrokenPipeError):
                file.close()

    def _milliseconds(self) -> NDArray[Any]:
        return 1000 * np.array([answer["seconds"] for answer in self._answers]).T

    def _ask(self, messages: list[Message]) -> list[Any]:
        if self.error:
            return []
        frames = len(messages)
        with suppress(BrokenPipeError):
            print(*map(json.dumps, messages), sep="\n", file=self._process.stdin, flush=True)
        answers = [json.loads(line) for line in islice(self._process.stdout, frames)]
        if len(answers) < frames:
            status = self._process.wait()
            self._log.seek(0)
            self.error = [f"ended with status {status}", *self._log.read().splitlines()][-1]
        return answers
