"""Faults to inject into a rig, for the tests and the soak. Each returns the time that it began."""

import time

import numpy as np

from degman_core.degradations import degrade


def _camera_stops(rig, camera):
    camera.switch(lambda index: None)
    # The frame that should have come is the fault; the last good one left a period earlier.
    return time.monotonic() - 1 / camera.rate


def _loop_of(length):
    def inject(rig, camera):
        first = []

        def make(index):
            first[:] = first or [index]
            # Replays the frames that were just sent, as a driver's ring of buffers would.
            return camera.message(camera.frame(first[0] - length + (index - first[0]) % length))

        return camera.switch(make)

    return inject


def _altered(**fields):
    def inject(rig, camera):
        def make(index):
            message = camera.healthy(index)
            for name, change in fields.items():
                setattr(message, name, change(getattr(message, name)))
            return message

        return camera.switch(make)

    return inject


def _pictures(change):
    def inject(rig, camera):
        frames = [change(frame) for frame in camera.frames[:12]]
        return camera.switch(lambda index: camera.message(frames[index % len(frames)]))

    return inject


def _late(rig, camera):
    # The stream must have some past to fall behind.
    time.sleep(1)
    return camera.switch(lambda index: camera.message(camera.frame(index), time.time() - 0.7))


def _engine(mode):
    def inject(rig, camera):
        rig.fault_file.write_text(mode)
        return time.monotonic()

    return inject


# By name: how to inject it, and what the status must then say.
FAULTS = {
    "camera stops": (_camera_stops, "has a publisher that sends nothing"),
    "frozen frame": (_loop_of(1), "repeats"),
    "short loop": (_loop_of(4), "repeats"),
    "late frames": (_late, "late"),
    "truncated": (_altered(data=lambda data: data[:1000]), "truncated"),
    "zero step": (_altered(step=lambda _: 0), "step is 0"),
    "unknown encoding": (_altered(encoding=lambda _: "h264"), "unknown encoding"),
    "fog": (_pictures(lambda frame: degrade(frame, "fog", 4, np.random.default_rng(0))), "fog"),
    "capped": (_pictures(lambda frame: frame // 128), "dark"),
    "inference raises": (_engine("raise"), "fell off the bus"),
    "inference gives NaN": (_engine("nan"), "NaN"),
    "inference hangs": (_engine("hang"), "inference does not return"),
}


def clear(rig, camera):
    rig.fault_file.write_text("")
    camera.make = camera.healthy
