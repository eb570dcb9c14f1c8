"""Recognising what kind of source a path is."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from degman_core.config import SourceSettings
from degman_core.errors import DegmanError
from degman_core.frames.bag_layout import Parts, bag_parts
from degman_core.frames.files import is_image_file
from degman_core.frames.kitti import find_kitti_images, folder_source
from degman_core.frames.odometry import ODOMETRY_TYPES
from degman_core.frames.source import VIDEO_SUFFIXES, Source, file_source

Opener = Callable[[SourceSettings], Source]


def open_source(path: str | Path, settings: SourceSettings | None = None) -> Source:
    """An image, a folder of images, a video, a KITTI drive, or a ROS 1 or ROS 2 bag."""
    path, settings = Path(path).expanduser(), settings or SourceSettings()
    if not (parts := _parts(path)):
        return _open_files(path, settings)
    from degman_core.frames.bags import Bag  # Slow to import.

    source = Bag(path, parts).source(settings)
    if damage := source.damage():
        logging.getLogger(__name__).warning("Reading what is left: %s", damage)
    return source


def list_cameras(
    path: Path, settings: SourceSettings, silent: bool = False, parts: Parts | None = None
) -> dict[str, Opener]:
    """How to open each of a bag's cameras, by topic. Any other source is one camera, ""."""
    if not (parts := _parts(path) if parts is None else parts):
        return {"": partial(_open_files, path)}
    from degman_core.frames.bags import Bag  # Slow to import.

    def open_topic(topic: str, own: SourceSettings) -> Source:
        # Not every bag of a fleet has odometry.
        odometry = own.odometry and bag.find(own.odometry, ODOMETRY_TYPES)
        return bag.source(own.model_copy(update={"topic": topic, "odometry": odometry}))

    bag = Bag(path, parts)
    topics = [settings.topic] if settings.topic else bag.cameras(settings, silent)
    return {topic: partial(open_topic, topic) for topic in topics or [""]}


def _parts(path: Path) -> Parts:
    if not path.exists():
        raise DegmanError(f"{path} does not exist")
    return bag_parts(path)


def _open_files(path: Path, settings: SourceSettings) -> Source:
    rate, bit_depth = settings.rate, settings.bit_depth
    if is_image_file(path):
        return file_source([path], [0.0], rate, bit_depth)
    if path.is_dir():
        has_images = any(map(is_image_file, path.iterdir()))
        kitti = None if has_images else find_kitti_images(path, settings.topic)
        return folder_source(kitti or path, rate, bit_depth)
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        raise DegmanError(f"{path} does not have the suffix of an image, a video or a bag")
    from degman_core.frames.video import video_source  # Slow to import.

    return video_source(path, rate)
