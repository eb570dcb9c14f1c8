"""degman convert"""

import logging
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from degman_core.cli.options import SOURCE, SourceOptions
from degman_core.degradations.schedule import with_schedule
from degman_core.errors import DegmanError
from degman_core.frames import open_source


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
        source: An image, a folder of images, a video, a KITTI raw drive or a bag.
        out: The bag's folder, which must not exist yet.
        camera: Frames go to /CAMERA/image_raw, with this frame_id.
        jpeg: Write JPEG of quality 95 to /CAMERA/image_raw/compressed instead of raw pixels.
        degrade: A fault to inject, such as fog:4@2-5, freeze@6-7 or drop@9-10. Can be repeated.
    """
    from degman_core.messages.bags import BagWriter

    frames = with_schedule(open_source(source, reading), degrade or [])
    if out.exists():
        raise DegmanError(f"{out} exists already; choose another --out")
    written = 0
    with closing(BagWriter(out)) as bag:
        for frame in tqdm(frames, total=frames.count, unit="frame", disable=None):
            if frame.image is None:
                logging.getLogger(__name__).warning("Leaving out a frame: %s", frame.error)
                continue
            now = round(frame.stamp * 1e9)
            header = bag.messages.header(now, camera)
            if jpeg:
                message = bag.messages.jpeg(header, frame.image, quality=95)
                bag.add(f"/{camera}/image_raw/compressed", now, message)
            else:
                bag.add(f"/{camera}/image_raw", now, bag.messages.image(header, frame.image))
            if frames.camera_info is not None:
                bag.add(
                    f"/{camera}/camera_info",
                    now,
                    bag.messages.camera_info(header, frames.camera_info),
                )
            written += 1
    if not written:
        raise DegmanError(f"{source} gave no usable frame, so {out} is empty")
    print(f"Wrote {written} frames to {out}")
