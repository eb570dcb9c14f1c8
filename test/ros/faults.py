"""Faults to inject into a rig, for the tests and the soak."""

import array
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import footage
from degman_core.degradations import degrade
from ros.cameras import JpegCamera, RawCamera, VideoCamera


class Fault(NamedTuple):
    # Takes the rig and the camera, and returns the time at which the fault began.
    inject: Callable
    # The words that the status may give as its fault, and a part of its cause.
    named: set
    cause: str = ""
    # Seconds in which the gate closes, at 10 Hz.
    within: float = 0.6
    camera: type = RawCamera


def _camera_stops(rig, camera):
    # The frame that should have come is the fault; the last good one left a period earlier.
    return camera.switch(lambda index: None) - 1 / camera.rate


def _from_now(make):
    """`make` takes the camera, the index of the first faulty frame, and the count since."""

    def inject(rig, camera):
        first = []

        def faulty(index):
            first[:] = first or [index]
            return make(camera, first[0], index - first[0])

        return camera.switch(faulty)

    return inject


def _loop_of(length):
    # Replays the frames that were just sent, as a driver's ring of buffers would.
    return _from_now(lambda c, first, n: c.message(c.frame(first - length + n % length)))


def _broken(change):
    return _from_now(
        lambda c, first, n: c.message(change(c.frame(first + n), c.frame(first - 1), n))
    )


def _altered(every=1, **fields):
    def make(camera, first, count):
        message = camera.healthy(first + count)
        for name, change in fields.items() if count % every == 0 else ():
            setattr(message, name, change(getattr(message, name)))
        return message

    return _from_now(make)


def _commented(camera, first, count):
    message, comment = camera.healthy(first - 1), f"{count:08}".encode()
    message.data[2:2] = array.array("B", b"\xff\xfe\x00\x0a" + comment)
    return message


def _packet_lost(camera, first, count):
    message = camera.healthy(first + count)
    return message if count % 4 else None


def _degraded(name):
    def inject(rig, camera):
        frames = [degrade(f, name, 4, np.random.default_rng(0)) for f in camera.frames[:12]]
        return camera.switch(lambda index: camera.message(frames[index % len(frames)]))

    return inject


def _second_publisher(rig, camera):
    other = [frame[:, ::-1].copy() for frame in camera.frames]
    rig.intruder = RawCamera(rig.node, camera.topic, other, 3 * camera.rate)
    return _loop_of(1)(rig, camera)


def _late(rig, camera):
    return camera.switch(lambda index: camera.message(camera.frame(index), time.time() - 0.7))


def _engine(mode):
    def inject(rig, camera):
        rig.fault_file.write_text(mode)
        return time.monotonic()

    return inject


FAULTS = {
    "camera stops": Fault(_camera_stops, {"no_frames"}, "has a publisher that sends nothing"),
    "frozen frame": Fault(_loop_of(1), {"frozen"}, "repeats"),
    "short loop": Fault(_loop_of(4), {"frozen"}, "repeats"),
    "late frames": Fault(_late, {"late"}, "late"),
    "truncated": Fault(_altered(data=lambda data: data[:1000]), {"unusable"}, "truncated"),
    "too long": Fault(
        _altered(data=lambda data: data + data[:750]), {"unusable"}, "more than step"
    ),
    "zero step": Fault(_altered(step=lambda _: 0), {"unusable"}, "step is 0"),
    "unknown encoding": Fault(
        _altered(encoding=lambda _: "h264"), {"unusable"}, "unknown encoding"
    ),
    "fog": Fault(_degraded("fog"), {"degraded"}, "fog"),
    "dirt": Fault(_degraded("dirt"), {"soiled"}),
    "capped": Fault(_broken(lambda fresh, *_: fresh // 128), {"blank"}, "dark"),
    "inference raises": Fault(_engine("raise"), {"inference"}, "fell off the bus"),
    "inference gives NaN": Fault(_engine("nan"), {"inference"}, "NaN"),
    "inference hangs": Fault(_engine("hang"), {"inference"}, "does not return"),
    "second publisher": Fault(_second_publisher, {"unusable"}, "two publishers", 1.5),
    "frozen JPEG with a comment": Fault(_from_now(_commented), {"frozen"}, "", 1.5, JpegCamera),
    "frozen video": Fault(_loop_of(1), {"frozen"}, "", 1.5, VideoCamera),
    "lost video packets": Fault(_from_now(_packet_lost), {"corrupt"}, "damaged", 1.5, VideoCamera),
    "cut video packets": Fault(
        _altered(4, data=lambda data: data[: len(data) // 2]),
        {"corrupt", "unusable"},
        "damaged",
        1.5,
        VideoCamera,
    ),
    **{
        name: Fault(_broken(change), named, within=1.5)
        for name, (change, named) in footage.BROKEN.items()
    },
}


def clear(rig, camera):
    rig.fault_file.write_text("")
    if rig.intruder:
        rig.intruder.stop()
        rig.intruder = None
    camera.make = camera.healthy
