"""degman convert"""

import logging
import re
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from degman_core.cli.options import SOURCE, SourceOptions
from degman_core.degradations.schedule import with_schedule
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.frames.source import read_ahead
from degman_core.messages.bags import atomic_bag
from degman_core.report.records import say


def convert(
    source: Path,
    *,
    out: Path,
    camera: str = "camera",
    jpeg: bool = False,
    degrade: list[str] | None = None,
    reading: SourceOptions = SOURCE,
) -> None:
    """Turn any source into an MCAP bag.

    Args:
        source: An image, a folder of images, a video, a KITTI drive or a bag.
        out: The bag's folder, which must not exist yet. It appears only once it is whole.
        camera: Frames go to /CAMERA/image_raw, with this frame_id.
        jpeg: Write JPEG of quality 95 to /CAMERA/image_raw/compressed instead of raw pixels.
        degrade: A fault to inject, such as fog:4@2-5, freeze@6-7 or drop@9-10. Can be repeated.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*(/[A-Za-z_]\w*)*", camera, re.ASCII):
        raise DegmanError(f"--camera '{camera}' is no ROS name: use letters, digits, _ and /")
    frames = with_schedule(open_source(source, reading), degrade or [])
    if out.exists():
        raise DegmanError(f"{out} exists already; choose another --out")
    written = 0
    with atomic_bag(out) as bag, closing(read_ahead(frames)) as coming:
        for frame in tqdm(coming, total=frames.count, unit="frame", disable=None):
            if frame.image is None:
                logging.getLogger(__name__).warning("Leaving out a frame: %s", frame.error)
                continue
            bag.add_frame(camera, frame, jpeg, frames.camera_info)
            written += 1
        if not written:
            raise DegmanError(f"{source} gave no usable frame")
    say(f"Wrote {written} frames to {out}")
    if damage := frames.damage():
        say(f"Frames may be missing: {damage}")
