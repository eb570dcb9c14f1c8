"""Frames from messages, files, videos and bags, always as uint8 BGR."""

from degman_core.frames.decode import decode_image
from degman_core.frames.frame import Frame
from degman_core.frames.opening import open_source
from degman_core.frames.source import Source

__all__ = ["Frame", "Source", "decode_image", "open_source"]
