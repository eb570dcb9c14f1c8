"""The annotated video."""

from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2

from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox
from degman_core.report.annotate import annotate

_LONGEST_SIDE = 1920
# In fragments until it is closed, so that a run that is killed leaves a file that plays.
_CONTAINER = {"movflags": "hybrid_fragmented+frag_keyframe", "flush_packets": "1"}
_ENCODER = {"preset": "ultrafast", "crf": "24", "g": "50", "colorspace": "smpte170m"}


class VideoWriter:
    """H.264. The first frame sets the size, and frames of other sizes are fitted into it."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate = path, Fraction(min(max(rate, 1), 120)).limit_denominator(1001)
        self._open = ExitStack()
        self._stream: Any = None

    def write(self, scored: Scored, verdict: Verdict) -> None:
        picture = annotate(scored, verdict)
        size = picture.shape[1::-1]
        stream = self._stream = self._stream or self._start(size)
        width, height = stream.codec_context.width, stream.codec_context.height
        gain = min(width / size[0], height / size[1])
        gain = 1 if 1 <= gain < 1.01 else gain
        content = (max(int(size[0] * gain), 1), max(int(size[1] * gain), 1))
        fitted = Letterbox(size, content, (width, height))
        planes: Image = cv2.cvtColor(fitted.pad(fitted.resize(picture)), cv2.COLOR_BGR2YUV_I420)
        stream.container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))

    def _start(self, size: tuple[int, int]) -> Any:
        file = self._open.enter_context(self._path.open("wb"))
        container = self._open.enter_context(
            av.open(file, "w", "mp4", container_options=_CONTAINER)
        )
        stream: Any = container.add_stream("libx264", self._rate, options=_ENCODER)
        # The codec needs even sides.
        codec = stream.codec_context
        codec.width, codec.height = Letterbox.fit(size, min(max(size), _LONGEST_SIDE), 2).padded
        self._open.callback(lambda: container.mux(stream.encode()))
        return stream

    def close(self) -> None:
        self._open.close()
