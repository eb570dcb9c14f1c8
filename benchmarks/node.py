"""Latency, several cameras and a soak with injected faults, through the node in its own process.

PYTHONPATH=test python benchmarks/node.py latency|cameras|soak|cycles FOOTAGE --detector WEIGHTS
"""

import itertools
import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
from cyclopts import App

from degman_core import Pipeline
from degman_core.frames import open_source
from degman_ros.launching import process_environment
from ros import faults
from ros.cameras import JpegCamera, RawCamera, VideoCamera
from ros.rig import Rig

app = App()
NODE = [sys.executable, "-m", "degman_ros.monitor_node"]
# As the launch files set it, for the node and for the cameras in this process.
os.environ |= process_environment(os.environ, Path(__file__).parents[1] / "config")


def _frames(footage: Path, size: tuple[int, int] = (1280, 720)) -> list[Any]:
    source = open_source(footage)
    step = max(round(source.rate / 10), 1)
    return [cv2.resize(image, size) for image in itertools.islice(source.images(), 0, 200, step)]


def _rig(detector: str, command: list[str] | None = NODE, **parameters: Any) -> Rig:
    rig = Rig(tempfile.mkdtemp(), {"detector": detector, **parameters}, command)
    rig.wait_active()
    return rig


def _spread(seconds: list[float]) -> str:
    median, tail = 1000 * np.quantile(seconds, [0.5, 0.99])
    return f"median {median:.1f} ms, p99 {tail:.1f} ms"


def _cpu_seconds(rig: Rig) -> float:
    return sum(psutil.Process(rig.process.pid).cpu_times()[:2])


@app.command
def latency(footage: Path, detector: str = "yolo11n.pt", turns: int = 15) -> None:
    """The node beside the bare pipeline, each at 10 Hz, in turns of 2 s."""
    frames, pipeline = _frames(footage), Pipeline.load(detector)
    bare, inside, through, ratios, cpu = [], [], [], [], 0.0
    topic, offset = "degman/camera/detections", time.time() - time.monotonic()
    with _rig(detector) as rig:
        camera = rig.camera(frames)
        rig.wait_safe(True, seconds=60)
        for frame in frames[:40]:
            pipeline(frame)
        time.sleep(10)
        for turn in range(turns):
            camera.switch(lambda index: None)
            # Both take the same frames.
            shown = [camera.frame(20 * turn + index) for index in range(20)]
            for frame in shown:
                time.sleep(0.08)
                began = time.perf_counter()
                pipeline(frame)
                bare.append(time.perf_counter() - began)
            start, used, left = time.monotonic(), _cpu_seconds(rig), iter(shown)
            camera.switch(lambda _, left=left: next(map(camera.message, left), None))
            time.sleep(2.2)
            cpu += _cpu_seconds(rig) - used
            inside.append(float(rig.status()["latency_ms"]) / 1000)
            through += [
                when + offset - message.header.stamp.sec - message.header.stamp.nanosec / 1e9
                for when, message in list(rig.heard[topic])
                if when > start
            ]
            ratios.append(inside[-1] / np.median(bare[-20:]))
    print(f"Bare pipeline: {_spread(bare)}")
    print(f"Inside the node, from receipt to publication: median {1000 * np.median(inside):.1f} ms")
    low, middle, high = np.quantile(ratios, [0.25, 0.5, 0.75])
    print(f"Its ratio to the bare pipeline: {middle:.2f} (quartiles {low:.2f}, {high:.2f})")
    if through:
        print(f"From the camera to a subscriber: {_spread(through)}")
    print(f"The node's CPU time: {1000 * cpu / len(bare):.1f} ms a frame")


@app.command
def cameras(
    footage: Path, detector: str = "yolo11n.pt", count: int = 6, seconds: int = 30, width: int = 640
) -> None:
    """The share of frames that get a result, with several 10 Hz cameras."""
    frames, names = _frames(footage, (width, width * 9 // 16)), [f"camera{n}" for n in range(count)]
    with _rig(detector, cameras=names) as rig:
        senders = [rig.camera(frames, name) for name in names]
        time.sleep(20)
        start, used = time.monotonic(), _cpu_seconds(rig)
        before = sum(sender.sent for sender in senders)
        time.sleep(seconds)
        sent, used = sum(sender.sent for sender in senders) - before, _cpu_seconds(rig) - used
        served = sum(
            "level" in status
            for name in names
            for status in rig.statuses(start, name)
            if status["header"].frame_id
        )
        always_safe = all(message.data for message in rig.since("degman/safe", start))
    print(
        f"{served} of {sent} frames served ({served / sent:.1%}), at {1000 * used / served:.1f} ms "
        f"of CPU time each; always safe: {always_safe}"
    )


@app.command
def soak(
    footage: Path,
    detector: str = "yolo11n.pt",
    minutes: float = 30,
    cameras: tuple[str, ...] = ("raw", "jpeg", "video"),
) -> None:
    """Each fault of these cameras in turn, with healthy stretches between.

    The drivers run on this machine too. Leave cameras out where it cannot serve them all.
    """
    drivers = {"raw": RawCamera, "jpeg": JpegCamera, "video": VideoCamera}
    with _rig(detector, None, cameras=[*cameras]) as rig:
        for name in cameras:
            size = (1280, 720) if name == "raw" else (640, 360)
            rig.camera(_frames(footage, size), name, drivers[name])
        inject_faults(rig, dict(zip(cameras, rig.cameras, strict=True)), minutes)


def inject_faults(rig: Rig, cameras: dict[str, RawCamera], minutes: float) -> None:
    reactions, memory, problems = defaultdict(list), [], Counter[str]()
    end, node = time.monotonic() + 60 * minutes, psutil.Process(rig.process.pid)
    names = {type(camera): name for name, camera in cameras.items()}
    chosen = [(title, fault) for title, fault in faults.FAULTS.items() if fault.camera in names]
    for turn, (title, fault) in enumerate(itertools.cycle(chosen)):
        camera = cameras[name := names[fault.camera]]
        opened = rig.wait_safe(True, seconds=60)
        if not rig.stays_safe(30, name):
            causes = {
                (n, s["cause"]) for n in cameras for s in rig.statuses(opened, n) if s["cause"]
            }
            problems[f"closed while healthy, before {title}: {sorted(causes)}"] += 1
        memory.append(node.memory_info().rss / 1e6)
        if time.monotonic() > end and turn >= len(chosen):
            break
        began = fault.inject(rig, camera)
        try:
            reactions[title].append(rig.wait_safe(False, began, 5, name) - began)
            problems[f"{title}: slow"] += reactions[title][-1] > fault.within
            rig.wait_fault(fault, name)
        except AssertionError as error:
            problems[f"{title}: {error}"] += 1
        faults.clear(rig, camera)
    for title, times in reactions.items():
        print(f"{title:30}{len(times):3} times, the slowest in {max(times, default=np.inf):.2f} s")
    fifths = [f"{np.median(part):.0f}" for part in np.array_split(memory, 5)]
    print(f"Problems: {dict(+problems) or 'none'}")
    print(f"Resident memory in each fifth of the run: {', '.join(fifths)} MB")


@app.command
def cycles(footage: Path, detector: str = "yolo11n.pt", count: int = 28) -> None:
    """Memory and threads while the node is unconfigured, after each lifecycle cycle."""
    with _rig(detector) as rig:
        rig.camera(_frames(footage))
        node = psutil.Process(rig.process.pid)
        for cycle in range(1, count + 1):
            rig.wait_safe(True, seconds=60)
            rig.stays_safe(25)
            assert rig.change("deactivate", "cleanup")
            print(f"{cycle}: {node.memory_info().rss / 1e6:.0f} MB, {node.num_threads()} threads")
            assert rig.change("configure", "activate")


if __name__ == "__main__":
    app()
