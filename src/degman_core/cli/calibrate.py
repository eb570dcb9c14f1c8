"""degman calibrate"""

from pathlib import Path

from tqdm import tqdm

from degman_core.cli.options import PIPELINE, SOURCE, OutputFile, PipelineOptions, SourceOptions
from degman_core.config import FALSE_ALARM_RATE
from degman_core.frames import open_source
from degman_core.perception.pipeline import Pipeline
from degman_core.storage import set_aside


def calibrate(
    sources: list[Path],
    /,
    *,
    out: OutputFile = Path("calibration.yaml"),
    false_alarm_rate: float = FALSE_ALARM_RATE,
    pipeline: PipelineOptions = PIPELINE,
    reading: SourceOptions = SOURCE,
) -> None:
    """Fit the prototype and the threshold to one healthy camera.

    Args:
        sources: Clean footage: one source for each healthy condition, such as day and night.
        out: The calibration file. An earlier one is moved aside.
        false_alarm_rate: The share of healthy frames that may be flagged.
    """
    opened = {str(path): open_source(path, reading) for path in sources}
    footage = {
        name: tqdm(source.images(), name, source.count, leave=False, disable=None)
        for name, source in opened.items()
    }
    loaded = Pipeline.from_settings(pipeline, detect=False)
    calibration = loaded.calibrate(footage, false_alarm_rate)
    set_aside(out.parent, [out.name])
    calibration.save(out)
    for condition in calibration.conditions:
        print(f"{condition.name}: {condition.frames} frames, threshold {condition.threshold:.3f}")
    print(f"Wrote {out}")
