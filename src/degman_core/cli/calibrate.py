"""degman calibrate"""

from functools import partial
from pathlib import Path

import cv2
from tqdm import tqdm

from degman_core.cli.options import PIPELINE, SOURCE, OutputFile, PipelineOptions, SourceOptions
from degman_core.config import FALSE_ALARM_RATE
from degman_core.frames import open_source
from degman_core.perception.fitting import Footage, describe, fit_calibration, frames_needed
from degman_core.perception.mask_proposal import StillParts
from degman_core.perception.pipeline import Pipeline
from degman_core.report.records import say
from degman_core.storage import as_text, replace_keeping


def calibrate(
    sources: list[Path],
    /,
    *,
    out: OutputFile = Path("calibration.yaml"),
    false_alarm_rate: float = FALSE_ALARM_RATE,
    pipeline: PipelineOptions = PIPELINE,
    reading: SourceOptions = SOURCE,
) -> None:
    """Fit the monitor to one healthy camera, and propose a mask for it.

    Args:
        sources: Healthy footage: one source for each condition, such as day and night.
        out: The calibration file. An earlier one is kept in a folder beside it.
        false_alarm_rate: The share of healthy frames that may be flagged.
    """
    frames_needed(false_alarm_rate)
    opened = {as_text(str(path)): open_source(path, reading) for path in sources}
    loaded = Pipeline.from_settings(pipeline.for_scores_alone())
    footage, still = {name: Footage(loaded.read) for name in opened}, StillParts()
    for name, source in opened.items():
        for frame in tqdm(source, name, source.count, leave=False, disable=None):
            label = as_text(frame.name or f"at {frame.stamp:.2f} s")
            if frame.image is None or frame.error:
                footage[name].unreadable.append(label)
            else:
                footage[name].add(frame.image, label)
                still.add(frame.image)
    # First, as the vehicle's own parts can be why the footage is refused.
    if not pipeline.mask:
        _propose_mask(still, out)
    calibration = fit_calibration(loaded.model, pipeline, footage, false_alarm_rate)
    replace_keeping(out, calibration.save)
    for condition in calibration.conditions:
        say(*describe(condition).split("\n"))
    say(f"Wrote {out}")


def _propose_mask(still: StillParts, out: Path) -> None:
    if (pictures := still.propose()) is None:
        say("No part of the view stays still, so no mask is proposed.")
        return
    mask, preview = (out.with_name(f"{out.stem}-{end}.png") for end in ("mask", "mask-preview"))
    for path, picture in zip((mask, preview), pictures, strict=True):
        replace_keeping(path, partial(Path.write_bytes, data=cv2.imencode(".png", picture)[1].data))
    say(
        f"Part of the view never moves; it is red in {preview}.",
        f"If that is the vehicle, and not dirt, calibrate again and run with --mask {mask}",
    )
