"""Checking an engine against the graph's own FP32 outputs for a known picture."""

from collections.abc import Callable

import numpy as np

from degman_core.assets import street_picture
from degman_core.engines.boxes import decode_boxes
from degman_core.engines.spec import Engine, GraphSpec, Outputs
from degman_core.errors import InferenceError
from degman_core.frames.frame import Image
from degman_core.frames.letterbox import Letterbox

_EMBEDDING_TOLERANCE = 0.1
_CONFIDENCE_TOLERANCE = 0.05


def _known_inputs(spec: GraphSpec) -> tuple[list[Image], Letterbox]:
    picture = street_picture()[380:836]
    boxes = spec.letterboxes(picture.shape[1::-1])
    return [box.pad(box.resize(picture)) for box in boxes], boxes[-1]


def record_reference(spec: GraphSpec, run: Callable[[list[Image], bool], Outputs]) -> Outputs:
    inputs, _ = _known_inputs(spec)
    return {
        f"{enhanced}/{name}": value
        for enhanced in spec.variants
        for name, value in run(inputs, enhanced).items()
    }


def self_test(engine: Engine) -> None:
    """Raise unless the engine's embedding and boxes agree with the reference's."""
    spec, reference = engine.spec, engine.reference()
    inputs, letterbox = _known_inputs(spec)
    for enhanced in spec.variants:
        expected = {name: reference[f"{enhanced}/{name}"] for name in spec.outputs}
        if problem := _disagreement(engine.run(inputs, enhanced), expected, spec, letterbox):
            raise InferenceError(
                f"self-test: {engine.description} disagrees with the reference on {problem}"
            )


def _disagreement(
    found: Outputs, expected: Outputs, spec: GraphSpec, letterbox: Letterbox
) -> str | None:
    for name, values in found.items():
        if not np.isfinite(values).all():
            return f"{name}, which holds NaN or infinity"
    if (
        spec.monitor is not None
        and np.linalg.norm(found["embedding"] - expected["embedding"]) > _EMBEDDING_TOLERANCE
    ):
        return "the monitor's embedding"
    if spec.head is None:
        return None
    if (
        np.abs(np.sort(found["confidence"]) - np.sort(expected["confidence"])).max()
        > _CONFIDENCE_TOLERANCE
    ):
        return "confidences"
    ours, theirs = (
        decode_boxes(outputs, spec, letterbox, 0.25, 0.7) for outputs in (found, expected)
    )
    for some, others in ((ours, theirs), (theirs, ours)):
        if not some.select(some.confidence > 0.5).found_in(others, 0.9).all():
            return "boxes"
    return None
