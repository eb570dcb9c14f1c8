"""Whole pictures that an H.264 stream has lost. FFmpeg builds on what it has, and does not tell."""

import re
from contextlib import suppress

_SEQUENCE_PARAMETERS, _KEY_SLICE, _SLICE = 7, 5, 1
# Baseline, main and extended. The others state a chroma format.
_PLAIN_PROFILES = (66, 77, 88)
_LONGEST_HEADER = 512


class _Bits:
    def __init__(self, data: bytes) -> None:
        unescaped = data.replace(b"\0\0\3", b"\0\0")
        self._bits, self._at = f"{int.from_bytes(unescaped, 'big'):0{8 * len(unescaped)}b}", 0

    def take(self, count: int) -> int:
        self._at += count
        return int(self._bits[self._at - count : self._at], 2)

    def golomb(self) -> int:
        return self.take(2 * (self._bits.index("1", self._at) - self._at) + 1) - 1


class FrameNumbers:
    """Each picture carries a count of those that it may be built on."""

    def __init__(self) -> None:
        self._width, self._reference = 0, -1

    def show_a_loss(self, packet: bytes) -> bool:
        # What cannot be parsed is the decoder's to report.
        with suppress(ValueError):
            for start in re.finditer(b"\0\0\1", packet):
                bits = _Bits(packet[start.end() : start.end() + _LONGEST_HEADER])
                is_reference, kind = bits.take(3) > 0, bits.take(5)
                if kind == _SEQUENCE_PARAMETERS:
                    self._width = _number_width(bits)
                elif kind in (_SLICE, _KEY_SLICE) and self._width:
                    return self._skips(bits, is_reference) and kind != _KEY_SLICE
        return False

    def _skips(self, bits: _Bits, is_reference: bool) -> bool:
        # Its place in the picture, its type and its parameter set.
        for _ in range(3):
            bits.golomb()
        number, earlier = bits.take(self._width), self._reference
        self._reference = number if is_reference else (number - 1) % 2**self._width
        return earlier >= 0 and (number - earlier) % 2**self._width > 1


def _number_width(bits: _Bits) -> int:
    profile, _, _ = bits.take(8), bits.take(16), bits.golomb()
    if profile not in _PLAIN_PROFILES:
        full_chroma = bits.golomb() == 3
        if full_chroma and bits.take(1):
            return 0
        # Two bit depths and a flag, and then perhaps the scaling lists.
        bits.golomb(), bits.golomb(), bits.take(1)
        for index in range(bits.take(1) * (12 if full_chroma else 8)):
            scale = 8
            for _ in range(bits.take(1) * (16 if index < 6 else 64)):
                code = bits.golomb()
                if not (scale := (scale + (-1) ** (code + 1) * ((code + 1) // 2)) % 256):
                    break
    return min(bits.golomb() + 4, 16)
