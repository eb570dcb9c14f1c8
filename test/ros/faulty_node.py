"""The real node, with parts that misbehave as the file in the first argument says."""

import sys
import time
from pathlib import Path

import numpy as np

from degman_core.runtime.compiled import CompiledEngine
from degman_ros.clock import ReportClock
from degman_ros.feed import Feed
from degman_ros.monitor_node import main

fault = Path(sys.argv.pop(1))
real_run = CompiledEngine.run


def run(self, *arguments, **options):
    while (mode := fault.read_text()) == "hang":
        time.sleep(0.02)
    if mode == "raise":
        raise RuntimeError("the device fell off the bus")
    if mode == "slow":
        time.sleep(0.05)
    (outputs,) = real_run(self, *arguments, **options)
    if mode == "nan" and "embedding" in outputs:
        outputs["embedding"] = outputs["embedding"] * np.nan
    if mode == "wrong" and "embedding" in outputs:
        outputs["embedding"] = -outputs["embedding"]
    return [outputs]


def break_on(mode, owner, method):
    real = getattr(owner, method)

    def broken(self):
        if fault.read_text() == mode:
            raise RuntimeError(f"no {mode}")
        return real(self)

    setattr(owner, method, broken)


CompiledEngine.run = run
break_on("verdict", Feed, "verdict")
break_on("stamp", ReportClock, "nanoseconds")
main()
