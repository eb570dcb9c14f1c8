"""overview.html: the cameras that need attention. It stays small however many there are."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from degman_core.errors import FrameError
from degman_core.frames.files import read_image
from degman_core.report.html import PICTURE_BYTES, small_jpeg, write_page
from degman_core.results import Fault
from degman_core.scan.drives import by_camera
from degman_core.scan.recordings import PassedOver
from degman_core.scan.rows import CameraRow

OVERVIEW = "overview.html"
_MOST_CARDS, _MOST_ROWS, _MOST_DRIVES = 1000, 500, 40
# Of all pictures together. With many cards, each gets a smaller one.
_ALL_PICTURE_BYTES = 2_000_000
_CHECK_THE_LINK = "Check the cable, the driver and the recorder."
_REASONS = {
    Fault.SOILED: "The lens is dirty, wet or covered. Clean it.",
    Fault.DEGRADED: "The picture is blurred. Check focus and lens, or calibrate if they are sound.",
    Fault.ROTATED: "The picture is not upright. Turn the mount, or set rotate.",
    Fault.BLANK: "The picture shows no scene. Look for a cover, and check the sensor.",
    Fault.FROZEN: f"The picture freezes. {_CHECK_THE_LINK}",
    Fault.CORRUPT: f"Frames arrive corrupt. {_CHECK_THE_LINK}",
    Fault.UNUSABLE: f"Frames cannot be decoded. {_CHECK_THE_LINK}",
    Fault.LATE: "Frames arrive late. Check the link's load and the clocks.",
    Fault.NO_FRAMES: f"Frames are missing. {_CHECK_THE_LINK}",
}


class History(NamedTuple):
    name: str
    # The latest last.
    drives: list[CameraRow]

    @property
    def faulty(self) -> list[CameraRow]:
        return [drive for drive in self.drives if drive.needs_attention]

    @property
    def latest(self) -> CameraRow:
        return self.drives[-1]


def histories(rows: Sequence[CameraRow]) -> list[History]:
    """The most urgent first, by each one's latest drive."""
    cameras = by_camera(row for row in rows if row.seconds)
    return sorted(map(History._make, cameras.items()), key=lambda h: h.latest.urgency, reverse=True)


def write_overview(
    out: Path, title: str, rows: Sequence[CameraRow], passed_over: Sequence[PassedOver]
) -> None:
    cameras = histories(rows)
    now = [camera for camera in cameras if camera.latest.needs_attention]
    before = [camera for camera in cameras if camera.faulty and not camera.latest.needs_attention]
    carded = [*now, *before][:_MOST_CARDS]
    most_bytes = min(_ALL_PICTURE_BYTES // max(len(carded), 1), PICTURE_BYTES)
    pictures = {c.name: _picture(out, c.faulty[-1], most_bytes) for c in carded}
    write_page(
        out / OVERVIEW,
        "page.overview.jinja",
        title=title,
        rows=rows,
        cameras=cameras,
        now=now,
        before=before,
        others=[camera for camera in cameras if camera.name not in pictures],
        pictures=pictures,
        reasons=_REASONS,
        unread=[row for row in rows if row.error],
        passed_over=passed_over,
        most_rows=_MOST_ROWS,
        most_drives=_MOST_DRIVES,
    )


def _picture(out: Path, row: CameraRow, most_bytes: int) -> bytes | None:
    try:
        return small_jpeg(read_image(out / row.picture), None, most_bytes) if row.picture else None
    except FrameError:
        return None
