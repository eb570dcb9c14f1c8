"""The real node, with an engine that misbehaves as the file in the first argument says."""

import sys
import time
from pathlib import Path

import numpy as np

from degman_core.runtime.compiled import CompiledEngine
from degman_ros.monitor_node import main

fault = Path(sys.argv.pop(1))
real_run = CompiledEngine.run


def run(self, frames, enhanced, confidence):
    while (mode := fault.read_text()) == "hang":
        time.sleep(0.02)
    if mode == "raise":
        raise RuntimeError("the device fell off the bus")
    if mode == "slow":
        time.sleep(0.1)
    (outputs,) = real_run(self, frames, enhanced, confidence)
    if mode == "nan":
        outputs["embedding"] = outputs["embedding"] * np.nan
    if mode == "no boxes":
        outputs["confidence"] = outputs["confidence"] * 0
    return [outputs]


CompiledEngine.run = run
main()
