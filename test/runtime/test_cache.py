import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from filelock import FileLock

from degman_core import Pipeline
from degman_core.assets import street_picture
from degman_core.errors import EngineError
from degman_core.runtime import cache
from degman_core.runtime.openvino_backend import OpenVinoBackend


def load(precision="fp32"):
    return Pipeline.load(None, enhance="off", device="cpu", precision=precision)


@pytest.fixture(scope="module")
def built_by_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    code = (
        "import logging; logging.basicConfig(level='INFO'); from degman_core import Pipeline;"
        "Pipeline.load(None, enhance='off', device='cpu', precision='fp32').self_test()"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEGMAN_CACHE", str(folder))
        builders = [
            subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True)
            for _ in range(2)
        ]
    log = "".join(builder.communicate()[1] for builder in builders)
    assert [builder.returncode for builder in builders] == [0, 0], log
    return folder, log


@pytest.fixture
def warm(built_by_two, tmp_path, monkeypatch):
    monkeypatch.setenv("DEGMAN_CACHE", str(shutil.copytree(built_by_two[0], tmp_path / "cache")))
    return tmp_path / "cache"


def test_two_processes_build_once_between_them(built_by_two):
    _, log = built_by_two
    assert (log.count("Exporting"), log.count("Building an engine")) == (1, 1)


@pytest.mark.parametrize(
    "pattern", ["graphs/*/plain.onnx", "engines/*/monitor.bin", "engines/*/manifest.json"]
)
def test_a_damaged_entry_is_made_again(warm, pattern):
    (path,) = warm.glob(pattern)
    damaged = path.read_bytes()[:-50] + bytes(50)
    path.write_bytes(damaged)
    load().self_test()
    assert path.read_bytes() != damaged
    assert cache.is_whole(path.parent)


def test_an_engine_that_no_longer_loads_is_built_again(warm):
    (path,) = warm.glob("engines/*/monitor.bin")
    verdict = (path.parent / "verdict.json").read_bytes()

    def from_another_driver(folder):
        (folder / "monitor.bin").write_bytes(bytes(1000))
        (folder / "verdict.json").write_bytes(verdict)

    cache.ensure(path.parent, from_another_driver, usable=lambda _: False)
    load().self_test()
    assert path.stat().st_size > 1000


def test_another_size_or_library_gets_an_engine_of_its_own(warm, monkeypatch):
    load()(street_picture())
    assert len([*warm.glob("engines/*/monitor.bin")]) == 2
    monkeypatch.setattr("openvino.get_version", lambda: "2099.1")
    load()
    assert len([*warm.glob("engines/*/monitor.bin")]) == 3


def test_a_cache_that_cannot_be_written_serves_what_it_has(warm, monkeypatch, caplog):
    def lock(path):
        if path.is_relative_to(warm):
            raise PermissionError(13, "Read-only file system")
        return FileLock(path)

    monkeypatch.setattr(cache, "FileLock", lock)
    monkeypatch.setattr("openvino.get_version", lambda: "on another machine")
    caplog.set_level("INFO", "degman_core")
    assert load()(street_picture()).level == "nominal"
    counts = [caplog.text.count(text) for text in ("Exporting", "Cannot write", "Building")]
    assert counts == [0, 1, 2]


def test_a_change_of_code_that_leaves_the_graph_as_it_is_builds_no_engine(
    warm, monkeypatch, caplog
):
    monkeypatch.setattr(cache, "code_identity", lambda: "with another comment")
    caplog.set_level("INFO", "degman_core")
    load().self_test()
    assert [caplog.text.count(text) for text in ("Exporting", "Building")] == [1, 0]


def test_a_full_cache_drops_what_has_gone_unused_longest(tmp_path, monkeypatch):
    def entry(name, days_ago=0):
        folder = cache.ensure(tmp_path / "engines" / name, lambda f: (f / "a").write_text("x" * 10))
        os.utime(folder, (time.time() - days_ago * 86_400,) * 2)

    monkeypatch.setenv("DEGMAN_CACHE", str(tmp_path))
    for name, days in {"oldest": 90, "used again": 60, "old": 30, "older": 40}.items():
        entry(name, days)
    cache.ensure(tmp_path / "engines/used again", lambda _: pytest.fail("made again"))
    monkeypatch.setattr(cache, "_MOST_BYTES", 30)
    entry("new")
    assert {path.name for path in tmp_path.glob("engines/*")} == {"new", "used again", "old"}
    monkeypatch.setattr(cache, "_MOST_BYTES", 0)
    cache.prune()
    assert {path.name for path in tmp_path.glob("engines/*")} == {"new", "used again"}


def test_other_users_can_read_the_cache(warm):
    (warm / "ordinary").touch()
    files = [path for path in warm.rglob("[!.]*") if path.is_file()]
    assert {path.stat().st_mode for path in files} == {(warm / "ordinary").stat().st_mode}


def test_a_refused_precision_falls_back_once_and_is_an_error_if_asked_for(
    warm, monkeypatch, caplog
):
    build, load_engine, built = OpenVinoBackend.build, OpenVinoBackend.load, []

    def pretend(self, graph, plan):
        built.append(plan.precision)
        return build(self, graph, plan._replace(precision="fp32"))

    def drifting(self, engine, spec, plan):
        run = load_engine(self, engine, spec, plan._replace(precision="fp32"))
        drift = 0.05 * (plan.precision == "fp16") * np.float32(spec.prototype)
        return lambda *given: [
            found | {"embedding": found["embedding"] + drift} for found in run(*given)
        ]

    monkeypatch.setattr("degman_core.runtime.choice._fastest_float", lambda *_: "fp16")
    monkeypatch.setattr(OpenVinoBackend, "require", lambda *_: None)
    monkeypatch.setattr(OpenVinoBackend, "build", pretend)
    monkeypatch.setattr(OpenVinoBackend, "load", drifting)
    assert [load("auto").engine.precision for _ in range(2)] == ["fp32", "fp32"]
    assert built.count("fp16") == 1
    assert "worst s deg 0.050" in caplog.text
    with pytest.raises(EngineError, match="FP16 was refused"):
        load("fp16")
    assert built.count("fp16") == 2


def test_a_builder_that_is_killed_leaves_nothing_that_counts(tmp_path):
    code = (
        "import sys, time; from pathlib import Path; from degman_core.runtime import cache;"
        "cache.ensure(Path(sys.argv[1]), lambda f: [(f / 'half').touch(), time.sleep(60)])"
    )
    entry = tmp_path / "entry"
    with subprocess.Popen([sys.executable, "-c", code, entry]) as builder:
        while not (entry / "half").exists() and builder.poll() is None:
            time.sleep(0.05)
        builder.kill()
    cache.ensure(entry, lambda folder: (folder / "whole").touch())
    assert {path.name for path in entry.glob("[!.]*")} == {"whole", "manifest.json"}


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_signals_are_handled_after_pipelines_have_been_dropped(warm, order):
    code = f"""
import gc, signal
from degman_core import Pipeline
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
loaded = [Pipeline.load(None, enhance="off", device="cpu", precision="fp32") for _ in range(3)]
for index in {order}:
    loaded[index] = None
    gc.collect()
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"handled"] * 3
