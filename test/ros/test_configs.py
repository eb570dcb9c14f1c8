"""Parameter files, and what the launch files and the node decide without running."""

import re
import shutil
import time
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import yaml

from degman_core import DegmanError
from degman_core.config import AutowareSettings
from degman_core.messages.autoware import autoware_labels
from degman_core.vehicle import Vehicle
from degman_ros.launching import process_environment
from degman_ros.transport import DeliveryTimes, Sequence

CONFIG = Path(__file__).parents[2] / "config"
OLD, NEW = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
SHIPPED, LOCAL = (str(CONFIG / f"fastdds_large_images{end}.xml") for end in ("", "_localhost"))


def test_the_config_file_holds_every_parameter_at_its_default():
    head, camera_block = (CONFIG / "monitor.yaml").read_text().split("    # camera:\n")
    text = head + "    camera:\n" + re.sub(r"(?m)^    # ", "    ", camera_block)
    values = yaml.safe_load(text)["/**/degman"]["ros__parameters"]
    values |= {f"camera.{name}": value for name, value in values.pop("camera").items()}
    assert values == {name: value for name, (value, _) in Vehicle.parse({}).described().items()}


def test_a_cameras_block_overrides_only_that_camera():
    cameras = Vehicle.load(CONFIG / "six_cameras.yaml").cameras
    assert [camera.required for camera in cameras.values()] == [True] * 3 + [False] * 3
    assert [camera.detect_rate for camera in cameras.values()] == [0] * 3 + [5] * 3
    assert [len(camera.classes) for camera in cameras.values()] == [8] + [6] * 5
    with pytest.raises(DegmanError, match="detector is the same for all cameras"):
        Vehicle.parse({"camera.detector": "none"})


def test_autowares_labels_follow_the_class_names_and_the_users_changes():
    def labels(*changes):
        settings = AutowareSettings(autoware=True, autoware_labels=changes)
        return autoware_labels(settings, ["Person", "bus", "dog", "fork lift"])

    assert labels() == [7, 3, 0, 0]
    assert labels("DOG = animal", "fork lift=TRUCK", "bus=UNKNOWN") == [7, 0, 8, 2]
    with pytest.raises(DegmanError, match="no class 'cat'; it has: Person, bus"):
        labels("cat=ANIMAL")


@pytest.fixture
def profiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**30))

    def profiles(**environment):
        added = process_environment(environment, CONFIG)
        return {name: value for name, value in added.items() if name in (OLD, NEW)}

    return profiles


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"ROS_DISTRO": "humble"}, {OLD: SHIPPED}),
        ({"ROS_DISTRO": "jazzy", "ROS_LOCALHOST_ONLY": "0"}, {OLD: SHIPPED}),
        ({"ROS_DISTRO": "kilted"}, {NEW: SHIPPED}),
        ({"ROS_DISTRO": "rolling"}, {NEW: SHIPPED}),
        ({"ROS_DISTRO": "humble", "ROS_LOCALHOST_ONLY": "1"}, {OLD: LOCAL}),
        ({"ROS_DISTRO": "humble", "ROS_LOCALHOST_ONLY": "1", OLD: SHIPPED}, {OLD: LOCAL}),
        ({OLD: "/etc/own.xml"}, {}),
        ({"ROS_DISTRO": "kilted", OLD: "/etc/own.xml"}, {}),
        ({NEW: "/etc/own.xml"}, {}),
        ({"FASTDDS_BUILTIN_TRANSPORTS": "LARGE_DATA"}, {}),
    ],
)
def test_launch_applies_the_profile_that_fits_unless_the_user_has_one(
    profiles, environment, expected
):
    assert profiles(**environment) == expected


def test_no_profile_is_applied_over_a_default_file_or_in_a_small_container(profiles, monkeypatch):
    (own := Path("DEFAULT_FASTRTPS_PROFILES.xml")).touch()
    assert profiles() == {}
    own.unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    assert profiles() == {}


def test_the_localhost_profile_opens_no_other_interface():
    transports = ElementTree.parse(LOCAL).findall(".//{*}transport_descriptor")
    reach = {
        t.findtext("{*}type"): [a.text for a in t.findall(".//{*}address")] for t in transports
    }
    assert reach == {"SHM": [], "UDPv4": ["127.0.0.1"]}


@pytest.mark.parametrize(
    ("numbers", "two"),
    [
        ([7, 8, 9, 12, 13], False),
        ([7, 8, 9, 1, 2], False),
        ([None] * 5, False),
        ([7, 90, 8, 91, 9], True),
        ([7, 7, 8, 8, 9], True),
    ],
)
def test_two_senders_are_told_from_losses_and_from_a_restart(numbers, two):
    sequence = Sequence()
    for index, number in enumerate(numbers):
        sequence.observe(index / 10, {"publication_sequence_number": number})
    assert sequence.has_two_senders(0.4) == two
    assert not sequence.has_two_senders(1.0)


@pytest.mark.parametrize(
    ("size", "delay", "complaints"), [(3e6, 0.05, 1), (1e5, 0.05, 0), (3e6, 0, 0), (3e6, 1e4, 0)]
)
def test_slow_large_frames_are_reported_once_with_the_remedy(size, delay, complaints):
    times = DeliveryTimes()
    said = [times.complaint(size, time.time_ns() - delay * 1e9, {}) for _ in range(200)]
    said = [*filter(None, said)]
    assert len(said) == complaints
    assert all(re.search(r"3.0 MB take 50 ms.*driver.*_PROFILES_FILE=.*\.xml", s) for s in said)
