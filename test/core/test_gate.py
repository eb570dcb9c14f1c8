import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from degman_core import Detections, Gate, Result, State
from degman_core.config import GateSettings

# Calm, nominal but above the release threshold, degraded, unsafe, and NaN.
FRAMES = {
    letter: Result(Detections.empty(), s_deg, 1.0, level, "fog", 0.5, False, False, np.zeros(2))
    for letter, s_deg, level in (
        (".", 0.1, State.NOMINAL),
        ("~", 0.95, State.NOMINAL),
        ("d", 1.5, State.DEGRADED),
        ("u", 1.5, State.UNSAFE),
        ("n", math.nan, State.NOMINAL),
    )
}
OPEN = "." * 11


def play(script, start=0.0, **settings):
    """A letter each 0.1 s: a frame, "x" a failure, "r" a repeat or " " nothing."""
    gate, verdicts = Gate(GateSettings(**settings)), []
    for index, letter in enumerate(script):
        now = start + index / 10
        if letter == " ":
            verdicts.append(gate.verdict(now))
        elif letter == "x":
            verdicts.append(gate.fail(now, "broken"))
        else:
            verdicts.append(gate.observe(now, FRAMES.get(letter, FRAMES["."]), letter == "r"))
    return verdicts


def states(script, **settings):
    return "".join(verdict.state[0] for verdict in play(OPEN + script, **settings)[len(OPEN) :])


@pytest.mark.parametrize("start", [0, 1317042272.345809])
def test_it_starts_stale_and_opens_after_a_second(start):
    assert Gate().verdict(start) == ("stale", False, "no frame yet")
    assert [verdict.state for verdict in play(OPEN, start)] == ["stale"] * 10 + ["nominal"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("d....u....x....n", "n" * 16),
        ("ddd", "nnd"),
        ("uuu", "nnu"),
        ("xxx", "nnu"),
        ("nnnnnn", "nnuuus"),
        ("d.d.d.d.d.d.d.d.d.", "nnnn" + "d" * 14),
        ("      ", "nnnnns"),
        ("rrrrrr", "nnnnns"),
        (".r.r.r.r.r.r", "n" * 12),
        ("ddd" + OPEN, "nn" + "d" * 11 + "n"),
        ("ddd" + "~" * 20, "nn" + "d" * 21),
        ("ddd.....~" + OPEN, "nn" + "d" * 17 + "n"),
        ("uuu" + "d" * 11, "nn" + "u" * 11 + "d"),
        ("      " + OPEN, "nnnnn" + "s" * 11 + "n"),
    ],
)
def test_timelines(script, expected):
    assert states(script) == expected


def test_causes():
    causes = [
        play(OPEN + script)[-1].cause for script in ("ddd", "xxxxxx", "rrrrrr", "      ", "nnn")
    ]
    assert causes == [
        "fog",
        "broken",
        "the camera repeats its frames",
        "no frame for over 0.5 s",
        "S_deg is not a number",
    ]


def test_options():
    assert states("r" * 9, allow_repeats=True) == "n" * 9
    assert play(OPEN + "ddd", allow_degraded=True)[-1] == ("degraded", True, "fog")
    assert not play(OPEN + "uuuddddd", allow_degraded=True)[-1].safe


@pytest.mark.parametrize("time", [math.nan, -5.0])
def test_a_broken_clock_closes_it(time):
    gate = Gate()
    assert [gate.observe(index / 10, FRAMES["."]).safe for index in range(11)][-1]
    assert not gate.observe(time, FRAMES["."]).safe


runs = st.lists(st.tuples(st.sampled_from("...~dunxr "), st.integers(1, 14)), max_size=14)


@given(runs, st.booleans())
def test_safe_always_has_its_evidence(pieces, allow_degraded):
    script = "".join(letter * count for letter, count in pieces)
    usable, bad = (".~du", "unx") if allow_degraded else (".~du", "dunx")
    was_safe = False
    for index, verdict in enumerate(play(script, allow_degraded=allow_degraded)):
        past = script[: index + 1]
        if verdict.safe:
            assert any(letter in usable for letter in past[-6:])
            assert sum(letter in bad for letter in past.replace(" ", "")[-5:]) < 3
        if verdict.safe and not was_safe and not allow_degraded:
            assert len(past) >= 11
            assert set(past[-11:]) <= set(".r ")
        was_safe = verdict.safe


@given(runs)
def test_it_always_recovers(pieces):
    assert play("".join(letter * count for letter, count in pieces) + OPEN)[-1].safe
