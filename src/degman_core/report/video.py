"""The annotated video."""

from pathlib import Path

import cv2

from degman_core.camera.gate import Verdict
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.report.annotate import annotate
from degman_core.storage import utf8_name
from degman_core.watch import Scored

_LONGEST_SIDE = 1920


class VideoWriter:
    """The first frame sets the size. Frames of other sizes are fitted into it."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate = path, round(min(max(rate, 1), 120), 2)
        self._writer: cv2.VideoWriter | None = None
        self._size = (0, 0)

    def write(self, scored: Scored, verdict: Verdict) -> None:
        picture = annotate(scored, verdict)
        writer = self._writer or self._open(picture)
        size = picture.shape[1::-1]
        gain = min(self._size[0] / size[0], self._size[1] / size[1])
        gain = 1 if 1 <= gain < 1.01 else gain
        fitted = Letterbox(
            size, (max(int(size[0] * gain), 1), max(int(size[1] * gain), 1)), self._size
        )
        writer.write(fitted.pad(fitted.resize(picture)))

    def _open(self, picture: Image) -> cv2.VideoWriter:
        size = picture.shape[1::-1]
        # The codec needs even sides.
        self._size = Letterbox.fit(size, min(max(size), _LONGEST_SIDE), stride=2).padded
        with utf8_name(self._path) as name:
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(name, codec, self._rate, self._size)
        if not self._writer.isOpened():
            raise DegmanError(f"cannot write the video {self._path}")
        return self._writer

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
