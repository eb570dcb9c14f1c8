import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from degman_core import Detections, Gate, Level, Result
from degman_core.config import GateSettings

# Calm, nominal but above the release threshold, degraded, unsafe, and NaN.
FRAMES = {
    letter: Result(Detections.empty(), s_deg, 1.0, level, "fog", 0.5, False, False, np.zeros(2))
    for letter, s_deg, level in (
        (".", 0.1, Level.NOMINAL),
        ("~", 0.95, Level.NOMINAL),
        ("d", 1.5, Level.DEGRADED),
        ("u", 1.5, Level.UNSAFE),
        ("n", math.nan, Level.NOMINAL),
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
    assert Gate().verdict(start) == ("stale", False, "no frame yet", "starting")
    assert [verdict.state for verdict in play(OPEN, start)] == ["stale"] * 10 + ["nominal"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("d....u....x....n", "n" * 16),
        ("uu...uu...", "nnnnnnuuuu"),
        ("u....u....u....u.", "n" * 15 + "uu"),
        ("rrurrurru", "nnnnnnnnu"),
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


@pytest.mark.parametrize(
    ("script", "fault", "cause"),
    [
        ("ddd", "degraded", "fog"),
        ("xxxxxx", "unusable", "broken"),
        ("rrrrrr", "frozen", "the camera repeats its frames"),
        ("      ", "no_frames", "no frame for over 0.5 s"),
        ("      ...", "no_frames", "recovering: no frame for over 0.5 s"),
        ("      " + "~" * 30, "unsettled", "S_deg has not settled below the threshold"),
        ("nnn", "inference", "S_deg is not a number"),
    ],
)
def test_causes(script, fault, cause):
    verdict = play(OPEN + script)[-1]
    assert (verdict.safe, verdict.fault, verdict.cause) == (False, fault, cause)


def test_options():
    assert states("r" * 9, allow_repeats=True) == "n" * 9
    assert play(OPEN + "ddd", allow_degraded=True)[-1] == ("degraded", True, "fog", "degraded")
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


@given(runs, st.booleans())
def test_a_verdict_names_a_fault_unless_it_is_nominal(pieces, allow_degraded):
    script = "".join(letter * count for letter, count in pieces)
    for state, safe, cause, fault in play(script, allow_degraded=allow_degraded):
        assert (state == "nominal") == (fault == "none") == (cause == "")
        assert safe == (state == "nominal" or (allow_degraded and state == "degraded"))


@given(st.text("..uxnr ", min_size=1, max_size=5).filter(lambda cycle: {*cycle} & {*"uxn"}))
def test_a_fault_that_keeps_coming_closes_it_for_good(cycle):
    assert not any(verdict.safe for verdict in play(OPEN + cycle * 30)[len(OPEN) + 20 :])


@given(runs, st.data())
def test_a_worse_frame_never_opens_it_sooner(pieces, data):
    script = OPEN + "".join(letter * count for letter, count in pieces) + "." * 5
    place = data.draw(st.sampled_from([i for i, letter in enumerate(script) if letter == "."]))
    worse = script[:place] + "u" + script[place + 1 :]
    for before, after in zip(play(script)[: place + 11], play(worse), strict=False):
        assert before.safe or not after.safe
