"""KITTI's raw, odometry, object and tracking layouts."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from degman_core.errors import DegmanError
from degman_core.frames.files import is_image_file, list_images
from degman_core.frames.source import Source, file_source, mean_rate

# Beside the camera folders of an odometry sequence.
TIMES = "times.txt"
_CAMERA = re.compile(r"image_0?([0-3])")
# The left colour camera, else the left grey one.
_USUAL_CAMERAS = "2031"


def is_raw_camera(folder: Path) -> bool:
    # The lidar's and the IMU's folders have the same layout.
    return (folder / "timestamps.txt").is_file() and _has_images(folder / "data")


def _has_images(folder: Path) -> bool:
    return any(map(is_image_file, folder.glob("*")))


def find_kitti_images(path: Path, camera: str | None) -> Path | None:
    """A camera's folder of images, from anything up to the dataset's root."""
    if is_raw_camera(path):
        return path / "data"
    below = (folder for depth in range(4) for folder in path.glob("*/" * depth + "image_*"))
    found = sorted(
        folder for folder in (path, *below) if _CAMERA.fullmatch(folder.name) and folder.is_dir()
    )
    if not found:
        return None
    _refuse_several(path, sorted({folder.parent for folder in found}))
    cameras = {folder.name[-1]: folder for folder in found}
    wanted = camera or min(cameras, key=_USUAL_CAMERAS.index)
    if wanted[-1] not in cameras or (camera and not _CAMERA.fullmatch(camera)):
        names = ", ".join(folder.name for folder in found)
        raise DegmanError(f"{found[0].parent} has no camera {wanted}; choose with --topic: {names}")
    # The tracking set has a folder for each sequence, where a raw drive has `data`.
    chosen = cameras[wanted[-1]]
    folders = [chosen] if _has_images(chosen) else sorted(filter(_has_images, chosen.iterdir()))
    _refuse_several(path, folders)
    return folders[0] if folders else None


def _refuse_several(path: Path, drives: list[Path]) -> None:
    if len(drives) > 1:
        names = ", ".join(map(str, drives[:8])) + ", ..." * (len(drives) > 8)
        raise DegmanError(f"{path} holds several KITTI drives; choose one of: {names}")


def folder_source(folder: Path, default_rate: float, bit_depth: int) -> Source:
    """With KITTI's times if it lies in one of its layouts, and otherwise at the default rate."""
    paths, folder = list_images(folder), folder.absolute()
    raw = folder.name == "data" and is_raw_camera(folder.parent)
    listing = folder.parent / ("timestamps.txt" if raw else TIMES)
    if not (raw or (_CAMERA.fullmatch(folder.name) and listing.is_file())):
        stamps = [index / default_rate for index in range(len(paths))]
        return file_source(paths, stamps, default_rate, bit_depth)
    try:
        lines = [*filter(None, map(str.strip, listing.read_text("utf-8-sig").splitlines()))]
        times = np.array(lines, "datetime64[ns]").astype(np.int64) / 1e9 if raw else lines
        # By file number, so that a missing picture does not shift the later ones.
        stamps = [float(times[int(path.stem)]) for path in paths]
    except (ValueError, IndexError) as error:
        raise DegmanError(
            f"{listing} does not give a time for each numbered image: {error}"
        ) from error
    rate = mean_rate(len(stamps), stamps[-1] - stamps[0], default_rate)
    info = _camera_info(folder.parent) if raw else None
    return replace(file_source(paths, stamps, rate, bit_depth), camera_info=info)


def _camera_info(camera: Path) -> dict[str, Any] | None:
    """The rectified camera of a "sync" drive."""
    camera = camera.resolve()
    calibration = camera.parent.parent / "calib_cam_to_cam.txt"
    if not calibration.is_file() or camera.parent.name.endswith("_extract"):
        return None
    entries = dict(
        line.partition(":")[::2] for line in calibration.read_text("utf-8-sig").splitlines()
    )
    try:
        projection, size = (
            np.array(entries[f"{key}_rect_{camera.name[-2:]}"].split(), float) for key in "PS"
        )
        intrinsics = projection.reshape(3, 4)[:, :3].ravel()
    except (KeyError, ValueError) as error:
        raise DegmanError(
            f"{calibration} lacks a valid entry for {camera.name}: {error}"
        ) from error
    return {
        "width": int(size[0]),
        "height": int(size[1]),
        "distortion_model": "plumb_bob",
        "d": np.zeros(5),
        "k": intrinsics,
        "r": np.eye(3).ravel(),
        "p": projection,
    }
