"""Finding the recordings in a tree, and what else lies in it."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted
from pydantic import BaseModel

from degman_core.errors import DegmanError
from degman_core.frames.bag_layout import METADATA, Parts, bags_in, folder_bag, is_bag_file
from degman_core.frames.files import is_image_file
from degman_core.frames.kitti import TIMES, is_raw_camera
from degman_core.frames.source import VIDEO_SUFFIXES
from degman_core.report.records import BAG, RECORDS, REPORT, VIDEO
from degman_core.storage import as_text, digest, fingerprint

# Marks a scan's own folder, which holds no recordings.
MARKER = "degman-scan.json"
_UNKNOWN, _OURS = "not a bag, a video or an image", "degman's own results"
# More files of one suffix in one folder, such as a lidar's, share a row.
_MOST_ALIKE = 20


class Recording(NamedTuple):
    # The path below the tree's root, as text.
    name: str
    path: Path
    # A bag's files; none for other recordings.
    parts: Parts
    # Changes when the recording does.
    key: str


class PassedOver(BaseModel):
    path: str
    reason: str
    files: int = 1


class Tree:
    """Bags, videos, KITTI cameras and folders of images. One that cannot be read is listed too."""

    def __init__(self, root: Path, out: Path | None = None) -> None:
        if not root.exists():
            raise DegmanError(f"{root} does not exist")
        self.recordings: list[Recording] = []
        self._passed: dict[tuple[Path, str, str], list[Path]] = defaultdict(list)
        self._root, self._out, self._visited = root, out, set[Path]()
        if root.is_dir():
            self._visit(root)
        else:
            self._add(root, (root,) if is_bag_file(root) else ())
        if not self.recordings:
            others = ", ".join(row.path for row in self.passed_over()[:5])
            only = f", only {others}" if others else ""
            raise DegmanError(f"{root} holds no bags, videos or images{only}")

    def passed_over(self) -> list[PassedOver]:
        rows = []
        for (folder, suffix, reason), paths in self._passed.items():
            if len(paths) > _MOST_ALIKE:
                name = self._name(folder / f"*{suffix}")
                rows.append(PassedOver(path=name, reason=reason, files=len(paths)))
            else:
                rows += [PassedOver(path=self._name(path), reason=reason) for path in paths]
        return rows

    def _visit(self, path: Path) -> None:
        try:
            if path.is_dir():
                if path != self._out and self._is_new(path):
                    self._visit_folder(path)
            elif path.suffix.lower() not in VIDEO_SUFFIXES or path.is_fifo():
                self._pass(path, _UNKNOWN if path.exists() else "a broken link")
            elif self._is_new(path):
                self._add(path)
        except (OSError, RuntimeError):
            # Opening it will give the reason.
            self._add(path)

    def _visit_folder(self, folder: Path) -> None:
        if (folder / MARKER).exists():
            return self._pass(folder, _OURS)
        if is_raw_camera(folder):
            return self._add(folder)
        children = natsorted(folder.iterdir())
        taken = {folder / METADATA, folder / TIMES}
        if folder / RECORDS in children:
            taken |= {folder / name for name in (RECORDS, REPORT, VIDEO, BAG, ".lock")}
            self._pass(folder / RECORDS, _OURS)
        own = folder_bag(folder, bags := bags_in(folder))
        for parts in bags:
            taken |= {Path(f"{part}{more}") for part in parts for more in ("", "-wal", "-shm")}
            if self._is_new(parts[0]):
                self._add(folder if parts == own else parts[0], parts)
        if images := {*filter(is_image_file, children)}:
            self._add(folder, name=self._name(folder / "*") if own else "")
        for child in children:
            if child in taken or child in images:
                continue
            if child.name.startswith("."):
                self._pass(child, "hidden")
            elif is_bag_file(child):
                self._pass(child, "it lies here unpacked too")
            else:
                self._visit(child)

    def _is_new(self, path: Path) -> bool:
        """Links are followed, but nothing is taken twice."""
        if (target := path.resolve()) in self._visited:
            self._pass(path, "reached already by another name")
            return False
        self._visited.add(target)
        return True

    def _add(self, path: Path, parts: Parts = (), name: str = "") -> None:
        try:
            # A folder's subfolders are recordings of their own.
            pattern = "**/*" if is_raw_camera(path) else "*"
            state = [fingerprint(file, pattern) for file in parts or (path, path.parent / TIMES)]
        except OSError:
            state = []
        name = name or self._name(path)
        self.recordings.append(Recording(name, path, parts, digest(name, *state)))

    def _pass(self, path: Path, reason: str) -> None:
        self._passed[path.parent, path.suffix, reason].append(path)

    def _name(self, path: Path) -> str:
        return as_text(path.name if path == self._root else str(path.relative_to(self._root)))
