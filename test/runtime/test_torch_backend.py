"""What can be checked of the torch backend without a GPU. test/gpu has the rest."""

import numpy as np
import pytest
import torch

from degman_core.assets import street_picture
from degman_core.export import torch_backend
from degman_core.export.graph import assemble
from degman_core.perception.loading import find_model_files
from degman_core.runtime.spec import Variant


@pytest.fixture
def engine(loaded):
    return torch_backend.TorchEngine(assemble(find_model_files(loaded.settings)), "cpu")


def test_a_failed_capture_comes_before_any_frame_and_is_not_tried_again(
    engine, monkeypatch, caplog
):
    inputs, captures = engine.spec.prepare(street_picture(), 128).inputs, []
    expected = engine.run([inputs], Variant.PLAIN, 0.0)

    def fail(*given):
        captures.append(given)
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch_backend, "Recording", fail)
    engine._streams = "of a GPU"
    engine.tune((96, 128), wait=True)
    assert len(captures) == caplog.text.count("without CUDA graphs") == 1
    np.testing.assert_equal(engine.run([inputs], Variant.PLAIN, 0.0), expected)
    assert len(captures) == 1


def test_fp32_is_not_tf32(engine, monkeypatch):
    allowed, convolve = set(), torch.nn.functional.conv2d

    def watched(*given):
        allowed.add(torch.backends.cudnn.allow_tf32)
        return convolve(*given)

    monkeypatch.setattr(torch.nn.functional, "conv2d", watched)
    engine.run([engine.spec.prepare(street_picture(), 128).inputs], Variant.PLAIN, 0.0)
    assert (allowed, torch.backends.cudnn.allow_tf32) == ({False}, True)
