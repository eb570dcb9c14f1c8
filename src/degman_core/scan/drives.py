"""Which recordings are of one camera, and in what order. Only their paths and times can tell."""

import re
from collections import defaultdict
from collections.abc import Iterable

from natsort import natsorted

from degman_core.frames.source import VIDEO_SUFFIXES
from degman_core.scan.rows import CameraRow

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DRIVE_WORDS = "drive|day|week|run|trip|log|route|session|shift|take|clip|recording|seq|sequence"
_NAMES_A_DRIVE = re.compile(
    r"(?<![a-z\d])("
    r"(19|20)\d\d[-_.]?\d\d[-_.]?\d\d([-_ T]+\d\d([-_:.]?\d\d){1,2}Z?)?(_\d{1,3}(?!\w))?"
    rf"|\d{{9,}}|({_DRIVE_WORDS})[-_ ]?\d+|{'|'.join(_DAYS)}|rosbag2"
    r")(?![a-z\d])",
    re.IGNORECASE,
)
_NAMES_A_VEHICLE = re.compile(
    r"(?i)(?<![a-z])(car|van|truck|bus|robot|shuttle|vehicle|veh|unit|cam|camera)(?![a-z])"
)
_SUFFIX = re.compile(
    "|".join(rf"\{s}$" for s in VIDEO_SUFFIXES) + r"|\.(bag|db3|mcap)(\.\w+)?$", re.I
)
# Smaller stamps count from a recording's start, or a computer's.
_DATED = 1e8


def by_camera(rows: Iterable[CameraRow]) -> dict[str, list[CameraRow]]:
    """Each camera's drives, the latest last."""
    cameras = defaultdict(list)
    for row in rows:
        cameras[camera_name(row)].append(row)
    return {name: _in_order(drives) for name, drives in natsorted(cameras.items(), lambda c: c[0])}


def camera_name(row: CameraRow) -> str:
    """Its path without what names the drive, and its topic."""
    *folders, own = (
        re.sub(r"([-_ .])[-_ .]+", r"\1", _NAMES_A_DRIVE.sub("", part)).strip("-_ .")
        for part in _SUFFIX.sub("", row.input).split("/")
    )
    # A bag in a vehicle's folder is a drive, whatever it is called.
    if row.camera and any(folders) and not _NAMES_A_VEHICLE.search(own):
        own = ""
    return (
        f"{'/'.join(filter(None, [*folders, own]))} {row.camera}".strip() or row.config or "camera"
    )


def _in_order(drives: list[CameraRow]) -> list[CameraRow]:
    def by_name(row: CameraRow) -> str:
        return re.sub("|".join(_DAYS), lambda day: str(_DAYS.index(day[0])), row.input.lower())

    drives = natsorted(drives, key=by_name)
    dated = all(row.start_stamp > _DATED for row in drives)
    return sorted(drives, key=lambda row: row.start_stamp) if dated else drives
