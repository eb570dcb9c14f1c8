"""degman demo"""

import logging
from pathlib import Path

from degman_core.assets import street_clip
from degman_core.cli.options import GATE, PIPELINE, PipelineOptions
from degman_core.degradations.schedule import with_schedule
from degman_core.errors import DetectorUnavailableError
from degman_core.perception.pipeline import Pipeline
from degman_core.report.run import write_run

_SCHEDULE = (
    *("fog:3@2-3.5", "lens_blur:4@5.5-7", "sensor_noise:4@9-10.5"),
    *("dirt:3@12-15", "blockage:5@15-15.6"),
)


def demo(*, out: Path = Path("degman-demo"), pipeline: PipelineOptions = PIPELINE) -> None:
    """Run on a generated clip in which fog, blur, noise and dirt on the lens come and go.

    Args:
        out: The folder for report.html, annotated.mp4 and frames.jsonl.
    """
    try:
        loaded = Pipeline.from_settings(pipeline)
    except DetectorUnavailableError as error:
        logging.getLogger(__name__).warning(
            "%s\nShowing the monitor and the gate alone, with no boxes.", error
        )
        loaded = Pipeline.from_settings(pipeline.model_copy(update={"detector": "none"}))
    clip = with_schedule(street_clip(), _SCHEDULE)
    write_run(loaded, clip, "Demo", GATE, out, video=True, bag=False)
