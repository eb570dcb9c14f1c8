import os
import shutil
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from selenium import webdriver
from selenium.webdriver.common.by import By

from degman_core import Gate, State
from degman_core.camera.episodes import EpisodeFinder
from degman_core.cli import main
from degman_core.config import GateSettings
from degman_core.degradations import degrade
from degman_core.degradations.schedule import with_schedule
from degman_core.frames import Frame, Source
from degman_core.report.page import ReportWriter
from degman_core.report.records import Summary
from degman_core.report.timeline import Timeline, clock
from degman_core.watch import Scored, watch

HOSTILE = "<img src=x onerror=document.title='run'>&amp;\"雪"


@pytest.fixture(scope="module")
def browser():
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    if not all(programs):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    flags = "headless disable-gpu disable-background-networking disable-component-update"
    for flag in (*flags.split(), *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        yield driver


@pytest.fixture(scope="module")
def results(loaded, kitti):
    noisy = degrade(kitti[0], "sensor_noise", 4, np.random.default_rng(0))
    return {"good": (kitti[0], loaded(kitti[0])), "bad": (noisy, loaded(noisy))}


def replayed(results, kinds, rate):
    gate = Gate()
    for index, kind in enumerate(kinds):
        image, result = results[kind]
        scored = Scored(Frame(index / rate, image), result, None, 0.03)
        yield scored, gate.observe(index / rate, result)


def episodes_of(stream, rate=10, span=None):
    finder = EpisodeFinder(GateSettings(), Source(list, None, rate, span=span))
    return [episode for pair in stream for episode in finder.add(*pair)] + finder.finish()


def test_a_browser_shows_the_episode_and_names_as_text(browser, yolo11n, kitti, tmp_path):
    (folder := tmp_path / HOSTILE).mkdir()
    rng = np.random.default_rng(0)
    for index, frame in enumerate(kitti * 2):
        picture = degrade(frame, "sensor_noise", 4, rng) if 14 <= index < 20 else frame
        (folder / f"{index}{HOSTILE}.png").write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    assert main(["run", str(folder), "--detector", str(yolo11n), "--out", str(tmp_path)]) == 0
    browser.get((tmp_path / "report.html").as_uri())
    assert browser.title == f"{HOSTILE} · degman"
    card = browser.find_element(By.ID, "episode-1").text
    for text in ("1. Noise", "0:01.4 to 0:02", HOSTILE, "With the enhancer (used)", "Without the"):
        assert text in card
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert widths == [560, 560]
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_an_hour_with_hundreds_of_episodes_stays_small(browser, loaded, results, tmp_path):
    image, result = results["bad"]
    named = replace(result.detections, names=(HOSTILE,) * 80)
    results = results | {"bad": (image, replace(result, detections=named))}
    kinds = (["good"] * 80 + ["bad"] * 10) * 400
    source, summary = Source(list, len(kinds), 10), Summary()
    report = ReportWriter(tmp_path / "r.html", "hour", loaded, GateSettings(), source, summary)
    with closing(report):
        for pair in replayed(results, kinds, 10):
            summary.add(*pair)
            report.write(*pair)
    assert (tmp_path / "r.html").stat().st_size < 2_000_000
    browser.get((tmp_path / "r.html").as_uri())
    assert "400\ndegraded episodes" in browser.find_element(By.CLASS_NAME, "tiles").text
    assert len(browser.find_elements(By.TAG_NAME, "img")) == 32
    assert HOSTILE in browser.find_element(By.CLASS_NAME, "totals").text


def test_drops_freezes_and_blips_are_told_apart(monitor_alone, highway):
    clip = Source(lambda: (Frame(i / 10, image) for i, image in enumerate(highway[:110:])), 110, 10)
    schedule = ["fog:5@0.2-0.3", "drop@2-3", "fog:5@5-5.1", "freeze@7-8.5"]
    dropped, frozen = episodes_of(watch(monitor_alone, with_schedule(clip, schedule)))
    assert (dropped.cause, dropped.state, frozen.cause) == ("no frames", "stale", "frozen")
    times = [dropped.start, dropped.end, frozen.start, frozen.end]
    assert times == pytest.approx([2, 3, 7, 8.5], abs=0.15)


def test_a_camera_that_starts_late_and_dies_early_is_timed_by_its_bag(results):
    stream = [*replayed(results, ["good"] * 70 + ["bad"] * 10 + ["good"] * 20, 10)][50:]
    late, noise, dead = episodes_of(stream, rate=50 / 60, span=(0, 60))
    assert [episode.cause for episode in (late, noise, dead)] == ["no frames", "noise", "no frames"]
    times = [time for episode in (late, noise, dead) for time in (episode.start, episode.end)]
    assert times == pytest.approx([0, 5, 7, 8, 10, 60])
    assert noise.lost_seconds == pytest.approx(1 - results["bad"][1].retention)


def test_a_slow_camera_loses_no_more_time_than_there_is(results):
    (episode,) = episodes_of(replayed(results, ["bad"] * 6, 1), rate=1)
    assert 2.5 < episode.lost_seconds < episode.end - episode.start == 5.5


@given(st.lists(st.sampled_from(["good", "good", "good", "bad"]), min_size=3, max_size=120))
def test_every_closure_after_the_start_lies_in_one_episode(results, kinds):
    stream = [*replayed(results, ["good"] * 11 + kinds, 10)]
    episodes = episodes_of(stream)
    for index in range(11, len(stream)):
        if stream[index - 1][1].safe and not stream[index][1].safe:
            assert sum(e.first_frame <= index <= e.last_frame for e in episodes) == 1
    for episode in episodes:
        assert not all(v.safe for _, v in stream[episode.first_frame : episode.last_frame + 1])
        assert 0 < episode.lost_seconds < episode.end - episode.start


def test_one_bad_frame_in_an_hour_and_a_gap_both_show(results):
    timeline = Timeline(hold=0.5)
    for scored, verdict in replayed(results, ["good"] * 20_000 + ["bad"] + ["good"] * 15_999, 10):
        if not 100 <= scored.frame.stamp < 200:
            timeline.add(scored.frame.stamp, scored, verdict)
    view = timeline.view(0, 3600, 360)
    assert np.nanargmax(view.columns["s_deg"]) == 200
    assert (State.STALE, 11, 9) in view.bands()
    assert view.path("s_deg", 1).count("M") == 2


def test_clock():
    assert [*map(clock, (0, 7.54, 59.96, 3723))] == ["0:00", "0:07.5", "1:00", "1:02:03"]
