"""Which of a detector's layers a monitor reads."""

from typing import Any

from degman_core.degradations import REGIMES
from degman_core.errors import DegmanError
from degman_core.models.detector import describe_layers, output_shapes
from degman_core.models.monitor import MonitorArchitecture
from degman_core.training.monitor.recipe import MonitorRecipe

STEM_TAPS = (0, 1, 2)
# The paper's taps, by a block that only that family's backbone holds.
_PAPER_TAPS = {
    "HGStem": (0, 2, 4, 8, 9),  # RT-DETR
    "SPPELAN": (0, 1, 3, 5, 7, 9),  # YOLOv9
    "PSA": (0, 1, 3, 5, 7, 10),  # YOLOv10
    "C2PSA": (0, 1, 3, 5, 7, 10),  # YOLO11 and YOLO26
    "SPPF": (0, 1, 3, 5, 7, 9),  # YOLOv8, which the paper lacks: the same stages
}


def paper_taps(detector: Any) -> tuple[int, ...]:
    blocks = {type(layer).__name__ for layer in detector.model}
    for block, taps in _PAPER_TAPS.items():
        if block in blocks:
            return taps
    raise DegmanError("the paper gives no taps for this detector; list layer indices in the recipe")


def architecture_for(detector: Any, recipe: MonitorRecipe) -> MonitorArchitecture:
    taps = recipe.taps
    if isinstance(taps, str):
        taps = STEM_TAPS if taps == "stem" else paper_taps(detector)
    if not taps or min(taps) < 0 or max(taps) >= len(detector.model) - 1:
        raise DegmanError(f"taps must be layers 0 to {len(detector.model) - 2}, not {list(taps)}")
    depth = max(taps) + 1
    channels, strides = output_shapes(detector, depth)
    return MonitorArchitecture(
        taps=taps,
        channels=tuple(channels[tap] for tap in taps),
        strides=tuple(strides[tap] for tap in taps),
        regimes=REGIMES,
        readout=recipe.readout,
        attention_heads=recipe.attention_heads,
        width=recipe.width,
        embedding=recipe.embedding,
        layers=describe_layers(detector, depth) if recipe.form == "auxiliary" else None,
    )
