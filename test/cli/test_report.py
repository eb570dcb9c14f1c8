from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from selenium.webdriver.common.by import By

from degman_core import Gate, State
from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored
from degman_core.cli import main
from degman_core.config import GateSettings
from degman_core.degradations import degrade
from degman_core.frames import Frame, Source
from degman_core.report.annotate import annotate
from degman_core.report.page import ReportWriter
from degman_core.report.records import Summary
from degman_core.report.timeline import Timeline, clock
from degman_core.results import Detections

HOSTILE = "<img src=x onerror=document.title='run'>&amp;\"雪"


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


def test_a_browser_shows_the_episode_and_names_as_text(browser, detector, kitti_tracks, tmp_path):
    (folder := tmp_path / HOSTILE).mkdir()
    rng = np.random.default_rng(0)
    for index, frame in enumerate(kitti_tracks[:24]):
        picture = degrade(frame, "sensor_noise", 4, rng) if 14 <= index < 20 else frame
        (folder / f"{index}{HOSTILE}.bmp").write_bytes(cv2.imencode(".bmp", picture)[1].tobytes())
    assert (
        main(
            [
                "run",
                str(folder),
                "--detector",
                str(detector),
                "--precision",
                "fp32",
                "--enhance",
                "on",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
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
    summary.whole = True
    with closing(report):
        for pair in replayed(results, kinds, 10):
            summary.add(*pair)
            report.write(*pair)
    assert (tmp_path / "r.html").stat().st_size < 2_000_000
    browser.get((tmp_path / "r.html").as_uri())
    assert "400\ndegraded episodes" in browser.find_element(By.CLASS_NAME, "tiles").text
    assert len(browser.find_elements(By.TAG_NAME, "img")) == 32
    assert HOSTILE in browser.find_element(By.CLASS_NAME, "totals").text


def test_the_annotated_image_shows_the_map_and_the_identities(results):
    image, result = results["good"]
    soiling = np.zeros((8, 20), np.float32)
    soiling[4:, 10:] = 1
    box = Detections(np.float32([[100, 200, 200, 300]]), np.float32([0.9]), np.array([0]))
    verdict = Verdict(State.NOMINAL, True, "")

    def drawn(**changes):
        plain = replace(result, detections=box, soiling=None)
        return annotate(Scored(Frame(0, image), replace(plain, **changes)), verdict)

    rows, columns = np.nonzero((drawn(soiling=soiling) != drawn()).any(2))
    corners = [columns.min(), rows.min(), columns.max(), rows.max()]
    assert corners == pytest.approx([621, 187, 1241, 374], abs=3)
    labelled = [drawn(detections=replace(box, track_id=np.array([n]))) for n in (7, 8)]
    rows, columns = np.nonzero((labelled[0] != labelled[1]).any(2))
    assert 170 < rows.min() < rows.max() < 200
    assert 100 < columns.min() < columns.max() < 140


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
