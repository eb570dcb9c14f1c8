"""Files that release 0.2.0 made. The tests of the commands open its scan and its records."""

from pathlib import Path

import numpy as np
import pytest

from degman_core import Pipeline
from degman_core.degradations import degrade
from degman_core.frames import open_source
from degman_core.models.weights import WeightFile
from degman_core.vehicle import Vehicle

RELEASED = Path(__file__).parents[1] / "released"


def test_its_config_still_gives_the_defaults():
    assert Vehicle.load(RELEASED / "monitor.yaml") == Vehicle.parse({})


def test_its_weights_open_whole():
    monitor = WeightFile.load(RELEASED / "monitor-yolo11n.safetensors", "monitor")
    assert monitor.identity == "5aa50d0d427c95dbcff9"


def test_its_monitor_runs_with_its_calibration_but_has_no_map(yolo11n, kitti):
    monitor, calibration = (
        RELEASED / "monitor-yolo11n.safetensors",
        RELEASED / "calibration-day.yaml",
    )
    pipeline = Pipeline.load(yolo11n, monitor=monitor, calibration=calibration)
    healthy = pipeline(kitti[0])
    assert (healthy.level, healthy.soiling) == ("nominal", None)
    assert pipeline(degrade(kitti[0], "fog", 4, np.random.default_rng(0))).regime == "fog"


@pytest.mark.parametrize("name", ["day", "day-and-dark", "auxiliary"])
def test_its_calibrations_hold_under_the_shipped_monitors(request, configured, data, bdd, name):
    shared = request.getfixturevalue("monitor_alone" if name == "auxiliary" else "loaded")
    pipeline = configured(shared, calibration=RELEASED / f"calibration-{name}.yaml", enhance="off")
    fog, healthy = (
        np.mean([pipeline(frame).level != "nominal" for frame in frames])
        for frames in (open_source(data / "dawn_fog/images/train").images(), bdd)
    )
    assert fog >= 0.8
    # The one with two conditions was made for 5%, on as few as 100 frames.
    assert healthy <= (0.15 if name == "day-and-dark" else 0.04)
