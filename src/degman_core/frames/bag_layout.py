"""Which files make up a bag. The files decide; metadata.yaml is a hint, and may be missing."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from natsort import natsorted

from degman_core.errors import DegmanError
from degman_core.frames.files import is_image_file

if TYPE_CHECKING:
    from degman_core.frames.bag_files import BagFile, Index

METADATA = "metadata.yaml"
_SUFFIX = r"\.(bag|bag\.active|(db3|mcap)(\.zstd)?)$"
# Newer rosbag2 puts a part's number first. ROS 1 puts the part's own date before its number.
_PART = re.compile(
    r"\d+_(?P<after>.*)\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d|(?P<before>.*?)(\d{4}(-\d\d){5})?_\d+"
)
_FILE_LIST = re.compile(r"relative_file_paths:(.*?)(\n *\w+:|\Z)", re.DOTALL)
# Nanoseconds between the end of one part and the start of the next.
_GAP = 2 * 10**9

Parts = tuple[Path, ...]


def is_bag_file(path: Path) -> bool:
    return bool(_split(path)[1]) and not path.name.startswith(".") and not path.is_dir()


def open_bag_file(path: Path) -> "BagFile":
    # These are slow to import.
    from degman_core.frames import mcap_files, ros1_files, sqlite_files

    kinds = {
        "bag": ros1_files.Ros1File,
        "db3": sqlite_files.SqliteFile,
        "mcap": mcap_files.McapFile,
    }
    return kinds[_split(path)[1]](path)


def bags_in(folder: Path) -> list[Parts]:
    """The parts of each bag, in order."""
    files = natsorted(filter(is_bag_file, folder.iterdir()), key=lambda path: path.name)
    listed, present = listed_in(folder), {*files}
    listed_series = {_series(folder / name) for name in listed} - {None}
    bags: dict[object, list[list[Path]]] = defaultdict(list)
    index = cache(lambda path: open_bag_file(path).index)
    for file in files:
        # A recorder that died while compressing leaves both.
        if file.suffix == ".zstd" and file.with_suffix("") in present:
            continue
        own = file.name in listed or _series(file) in listed_series
        alike = bags[METADATA if own else _series(file) or file]
        # Separate drives may be numbered too.
        if alike and (own or _continues(alike[-1][-1], file, index)):
            alike[-1].append(file)
        else:
            alike.append([file])
    return [tuple(parts) for alike in bags.values() for parts in alike]


def listed_in(folder: Path) -> list[str]:
    """The files that its metadata names, as far as that can be read."""
    if not (folder / METADATA).is_file():
        return []
    import yaml  # Slow to import.

    # Only this list is parsed, as the rest is long and may have been cut off.
    found = _FILE_LIST.search((folder / METADATA).read_text("utf-8", "replace"))
    try:
        names = yaml.safe_load(found[1]) if found else None
    except yaml.YAMLError:
        return []
    return [Path(str(name)).name for name in names] if isinstance(names, list) else []


def folder_bag(folder: Path, bags: list[Parts]) -> Parts | None:
    """The ROS 2 bag that the folder itself stands for."""
    ros2, listed = [parts for parts in bags if _split(parts[0])[1] != "bag"], listed_in(folder)
    if (folder / METADATA).is_file():
        return max(ros2, key=lambda parts: any(p.name in listed for p in parts), default=None)
    if len(ros2) != 1 or not (series := _series(ros2[0][0])):
        return None
    # One numbered file may as well be a drive in a vehicle's folder.
    return ros2[0] if len(ros2[0]) > 1 or series[0].rstrip("_") == folder.resolve().name else None


def bag_parts(path: Path) -> Parts:
    """Of the bag that a user names; none if it is no bag."""
    if not path.is_dir():
        return (path,) if is_bag_file(path) else ()
    bags = bags_in(path)
    own = folder_bag(path, bags)
    # A folder of images stays one, whatever else lies in it.
    if not own and any(map(is_image_file, path.iterdir())):
        return ()
    own = own or (bags[0] if len(bags) == 1 else ())
    if others := ", ".join(parts[0].name for parts in bags if parts != own):
        if not own:
            raise DegmanError(f"{path} holds several bags; choose one of: {others}")
        logging.getLogger(__name__).warning("Not part of the bag %s: %s", path, others)
    return own


def _split(path: Path) -> tuple[str, str]:
    """Its name without suffixes, and bag, db3 or mcap; or "" if it is none of them."""
    found = re.search(_SUFFIX, path.name, re.IGNORECASE)
    return (path.name[: found.start()], found[1].lower().partition(".")[0]) if found else ("", "")


def _series(path: Path) -> tuple[str, str] | None:
    """What the parts of one bag have in common."""
    stem, kind = _split(path)
    found = _PART.fullmatch(stem)
    return (found["before"] or found["after"] or "", kind) if found else None


def _continues(earlier: Path, later: Path, index: Callable[[Path], "Index"]) -> bool:
    # Their times would cost unpacking them.
    if ".zstd" in (earlier.suffix, later.suffix):
        return True
    try:
        before, after = index(earlier).span, index(later).span
    except OSError:
        return False
    return not before or not after or (before[0] < after[0] and abs(after[0] - before[1]) < _GAP)
