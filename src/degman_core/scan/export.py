"""Each regime's frames as a folder of images, which `degman train enhancer` takes."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import polars as pl
from tqdm import tqdm

from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.results import Fault
from degman_core.scan.job import Job
from degman_core.scan.recordings import Recording
from degman_core.scan.tables import FRAMES
from degman_core.storage import atomic_write

REGIMES_FOLDER = "regimes"


def export_regimes(job: Job, recordings: Sequence[Recording], most: int) -> Counter[str]:
    """Up to `most` frames of each regime, spread evenly over the scan. Returns their counts."""
    named, counts = {recording.name: recording for recording in recordings}, Counter[str]()
    cameras = _choose(job.out / FRAMES, most).partition_by("input", "camera", as_dict=True)
    with atomic_write(job.out / REGIMES_FOLDER) as scratch:
        scratch.mkdir()
        for (name, topic), rows in tqdm(cameras.items(), "Exporting", leave=False, disable=None):
            regimes = dict(zip(rows["frame"], rows["regime"], strict=True))
            label = re.sub(r"\W+", "_", f"{name} {topic}").strip("_")[-50:]
            try:
                for index, image in _upright(job, named[name], topic, regimes):
                    counts[regime := regimes[index]] += 1
                    (scratch / regime).mkdir(exist_ok=True)
                    # Lossless, so that export adds no degradation of its own.
                    png = cv2.imencode(".png", image)[1].tobytes()
                    (scratch / regime / f"{counts[regime]}-{label}-{index}.png").write_bytes(png)
            except DegmanError as error:
                logging.getLogger(__name__).warning("Not exported: %s", error)
    return counts


def _upright(
    job: Job, recording: Recording, topic: str, wanted: Collection[int]
) -> Iterator[tuple[int, Image]]:
    cameras = job.cameras(recording)
    setup = job.setups.by_name[job.setups.name_for(recording.name, topic, len(cameras) == 1)]
    for index, frame in enumerate(islice(cameras[topic](setup.reading), max(wanted) + 1)):
        if index in wanted and frame.image is not None:
            yield index, np.rot90(frame.image, -setup.pipeline.rotate // 90)


def _choose(table: Path, most: int) -> pl.DataFrame:
    s_deg, regime = pl.col("s_deg"), pl.col("regime")
    blank = pl.col("retention") == 0
    frozen = s_deg.eq_missing(s_deg.shift()) | (pl.col("fault") == Fault.FROZEN.value)
    doubtful = (regime == "nominal") & pl.col("state").is_in(["degraded", "unsafe"])
    place, total = pl.int_range(pl.len()).over(regime), pl.len().over(regime)
    return (
        pl.scan_parquet(table, glob=False)
        .filter(~(blank | frozen | doubtful))
        .select("input", "camera", "frame", "regime")
        .filter(place * most % total < most)
        .collect()
    )
