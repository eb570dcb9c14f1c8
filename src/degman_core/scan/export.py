"""Each regime's frames as a folder of images, which `degman train enhancer` takes."""

import logging
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import cv2
import polars as pl
from tqdm import tqdm

from degman_core.camera.gate import REPEATS
from degman_core.config import SourceSettings
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.scan.recordings import Recording

REGIMES_FOLDER = "regimes"


def export_regimes(
    table: Path, recordings: Sequence[Recording], reading: SourceSettings, most: int, folder: Path
) -> Counter[str]:
    """Up to `most` frames of each regime, spread evenly over the scan. Returns their counts."""
    paths, counts = {recording.name: recording.path for recording in recordings}, Counter[str]()
    cameras = _choose(table, most).partition_by("input", "camera", as_dict=True)
    # The folder appears only once it is whole.
    scratch = folder.with_name(f".{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    for (name, topic), rows in tqdm(cameras.items(), "Exporting", leave=False, disable=None):
        regimes = dict(zip(rows["frame"], rows["regime"], strict=True))
        label = re.sub(r"\W+", "_", f"{name} {topic}").strip("_")[-50:]
        try:
            source = open_source(paths[name], reading.model_copy(update={"topic": topic or None}))
            for index, frame in enumerate(islice(source, max(regimes) + 1)):
                if (regime := regimes.get(index)) and frame.image is not None:
                    counts[regime] += 1
                    (scratch / regime).mkdir(exist_ok=True)
                    # Lossless, so that export adds no degradation of its own.
                    png = cv2.imencode(".png", frame.image)[1].tobytes()
                    (scratch / regime / f"{counts[regime]}-{label}-{index}.png").write_bytes(png)
        except DegmanError as error:
            logging.getLogger(__name__).warning("Not exported: %s", error)
    scratch.rename(folder)
    return counts


def _choose(table: Path, most: int) -> pl.DataFrame:
    s_deg, regime = pl.col("s_deg"), pl.col("regime")
    blank = pl.col("retention") == 0
    frozen = s_deg.eq_missing(s_deg.shift()) | (pl.col("cause") == REPEATS)
    doubtful = (regime == "nominal") & pl.col("state").is_in(["degraded", "unsafe"])
    place, total = pl.int_range(pl.len()).over(regime), pl.len().over(regime)
    return (
        pl.scan_parquet(table, glob=False)
        .filter(~(blank | frozen | doubtful))
        .select("input", "camera", "frame", "regime")
        .filter(place * most % total < most)
        .collect()
    )
