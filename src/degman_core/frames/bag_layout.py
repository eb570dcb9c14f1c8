"""Which files make up a bag. The files decide; metadata.yaml is a hint, and may be missing."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from natsort import natsorted

from degman_core.errors import DegmanError

METADATA = "metadata.yaml"
_SUFFIX = r"\.(bag|bag\.active|(db3|mcap)(\.zstd)?)$"
# ROS 1 puts each part's own date before its number.
_PART = re.compile(rf"(?P<name>.*?)(\d{{4}}(-\d\d){{5}})?_\d+{_SUFFIX}", re.IGNORECASE)
# Nanoseconds between the end of one part and the start of the next.
_GAP = 2 * 10**9

Parts = tuple[Path, ...]


def is_bag_file(path: Path) -> bool:
    found = re.search(_SUFFIX, path.name, re.IGNORECASE)
    return bool(found) and not path.name.startswith(".") and not path.is_dir()


def bags_in(folder: Path) -> list[Parts]:
    """The parts of each bag, in order."""
    files = natsorted(filter(is_bag_file, folder.iterdir()), key=lambda path: path.name)
    hinted, bags = (folder / METADATA).is_file(), list[Parts]()
    for file in files:
        # A recorder that died while compressing leaves both.
        if file.suffix == ".zstd" and file.with_suffix("") in files:
            continue
        if bags and _continues(bags[-1][-1], file, hinted):
            bags[-1] += (file,)
        else:
            bags.append((file,))
    return bags


def folder_bag(folder: Path, bags: list[Parts]) -> Parts | None:
    """The one that the folder itself stands for."""
    if (folder / METADATA).is_file():
        listed = (folder / METADATA).read_text("utf-8", "replace")
        ros2 = [parts for parts in bags if ".bag" not in parts[0].suffixes]
        return max(ros2, key=lambda parts: parts[0].name in listed, default=None)
    return bags[0] if len(bags) == 1 and _PART.fullmatch(bags[0][0].name) else None


def bag_parts(path: Path) -> Parts:
    """Of the bag that a user names; none if it is no bag."""
    if not path.is_dir():
        return (path,) if is_bag_file(path) else ()
    bags = bags_in(path)
    own = folder_bag(path, bags) or (bags[0] if len(bags) == 1 else ())
    if others := ", ".join(parts[0].name for parts in bags if parts != own):
        if not own:
            raise DegmanError(f"{path} holds several bags; choose one of: {others}")
        logging.getLogger(__name__).warning("Not part of the bag %s: %s", path, others)
    return own


def _continues(earlier: Path, later: Path, hinted: bool) -> bool:
    first, second = _PART.fullmatch(earlier.name), _PART.fullmatch(later.name)
    if not first or not second or first["name"] != second["name"]:
        return False
    if hinted or ".zstd" in (earlier.suffix, later.suffix):
        return True
    from degman_core.frames.bag_files import open_bag_file  # Slow to import.

    # Separate drives may be numbered too. A part that has lost its index is the end of one.
    with suppress(Exception):
        before, after = (open_bag_file(path).stated_index().span for path in (earlier, later))
        return not before or not after or (before[0] < after[0] and abs(after[0] - before[1]) < _GAP)
    return True
