import os
from pathlib import Path

import pytest

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["YOLO_OFFLINE"] = "true"

from hypothesis import settings

import generated
from degman_core import Pipeline
from degman_core.config import PipelineSettings, validated
from degman_core.frames import open_source

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_NAMED = os.environ.get("DEGMAN_TEST_ASSETS")
_ASSETS = Path(_NAMED).expanduser().resolve() if _NAMED else None
_ALLOWED_SKIPS = ("needs a CUDA GPU", "needs ROS 2's launch")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    strict = os.environ.get("DEGMAN_TEST_STRICT")
    if strict and report.skipped and not any(why in str(report.longrepr) for why in _ALLOWED_SKIPS):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    os.environ.setdefault("DEGMAN_CACHE", str(tmp_path_factory.mktemp("cache")))
    os.environ["DEGMAN_MODELS"] = str(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def assets():
    """For tests that judge real footage or a trained detector. All others run without."""
    if _ASSETS is None:
        pytest.skip(
            "set DEGMAN_TEST_ASSETS to a folder with models/ and data/ (docs/development.md)"
        )
    return _ASSETS


@pytest.fixture(scope="session")
def data(assets):
    return assets / "data"


@pytest.fixture(scope="session")
def yolo11n(assets):
    return assets / "models/yolo11n.pt"


@pytest.fixture(scope="session")
def yolov8n(assets):
    return assets / "models/yolov8n.pt"


def _real_or_generated(relative, write):
    @pytest.fixture(scope="session")
    def path(tmp_path_factory):
        if _ASSETS:
            return _ASSETS / relative
        write(made := tmp_path_factory.mktemp("generated") / Path(relative).name)
        return made

    return path


# The generated ones have the real ones' sizes, counts and rates.
detector = _real_or_generated("models/yolo11n.pt", generated.write_detector)
kitti_folder = _real_or_generated("data/kitti", generated.write_kitti)
kitti_tracks_folder = _real_or_generated("data/kitti_tracks/images", generated.write_kitti_tracks)
bdd_folder = _real_or_generated("data/bdd/images/val", generated.write_bdd)
highway_video = _real_or_generated("data/video/highway.mp4", generated.write_highway)


@pytest.fixture(scope="session")
def loaded(detector):
    """In FP32, so that tests can ask for the same digits on any machine."""
    return Pipeline.load(detector, precision="fp32")


@pytest.fixture(scope="session")
def monitor_alone():
    return Pipeline.load(None, precision="fp32")


@pytest.fixture(scope="session")
def configured():
    """`configured(loaded, rotate=90)` is a new pipeline on the same engine."""

    def make(shared, **settings):
        values = {name: str(v) if isinstance(v, Path) else v for name, v in settings.items()}
        return Pipeline(shared.model, validated(PipelineSettings, dict(shared.settings) | values))

    return make


@pytest.fixture
def pipeline(loaded, configured):
    """A test may calibrate it."""
    return configured(loaded)


@pytest.fixture(scope="session")
def kitti(kitti_folder):
    return list(open_source(kitti_folder).images())


@pytest.fixture(scope="session")
def kitti_tracks(kitti_tracks_folder):
    return list(open_source(kitti_tracks_folder).images())


@pytest.fixture(scope="session")
def bdd(bdd_folder):
    return list(open_source(bdd_folder).images())


@pytest.fixture(scope="session")
def highway(highway_video):
    return list(open_source(highway_video).images())
