"""degman bench"""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from degman_core.assets import street_clip
from degman_core.cli.options import PIPELINE, SOURCE, PipelineOptions, SourceOptions, parse_size
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.frames.letterbox import cover
from degman_core.perception.loading import with_absolute_paths
from degman_core.perception.pipeline import Pipeline
from degman_core.storage import set_aside

_DISTINCT_FRAMES = 24


def bench(
    source: Path | None = None,
    *,
    size: tuple[str, ...] = ("1280x720",),
    sent_as: Literal["bgr", "bayer", "jpeg"] = "bgr",
    frames: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 200,
    rivals: bool = True,
    out: Path = Path("degman-bench"),
    pipeline: PipelineOptions = PIPELINE,
    reading: SourceOptions = SOURCE,
) -> None:
    """Time frame-to-result beside Ultralytics. With --int8-data, both also run in INT8.

    Args:
        source: Healthy footage; by default a generated clip.
        size: What the frames are cropped and scaled to. Can be repeated.
        sent_as: The message that each contender starts from.
        frames: How many each contender is timed on.
        rivals: Time Ultralytics too.
        out: The folder for bench.json.
    """
    from degman_core.benchmark.turns import benchmark, entries

    sizes = [parse_size(text) for text in size]
    footage = open_source(source, reading) if source else street_clip()
    if not (pictures := [*islice(footage.images(), _DISTINCT_FRAMES)]):
        raise DegmanError(f"{source} gave no usable frame")
    loaded, results = Pipeline.from_settings(with_absolute_paths(pipeline)), {}
    for width, height in sizes:
        clip = [cover(picture, (width, height)) for picture in pictures]
        repaired = sum(loaded.for_camera()(frame).enhanced for frame in clip)
        field = [e for e in entries(loaded, (width, height)) if rivals or e.predict is None]
        results[f"{width}x{height}"] = rows = benchmark(field, clip, sent_as, frames)
        print(
            f"\n{width}x{height} {sent_as}, {rows[0]['engine']}, "
            f"{repaired} of {len(clip)} distinct frames repaired"
        )
        _show(rows)
    set_aside(out, ["bench.json"])
    (out / "bench.json").write_text(json.dumps(results, indent=1), "utf-8")
    print("\nTimes are in ms. Ratio is their median over degman's of like precision.")
    print(f"Wrote {out / 'bench.json'}")


def _show(rows: list[dict[str, Any]]) -> None:
    titles = ("median", "p99", "ratio", *rows[0]["stages_ms"], "boxes", "MB", "start s")
    print(" " * 27, *(f"{title:>7}" for title in titles))
    for row in rows:
        if "error" in row:
            print(f"{row['name']:<27}  did not run: {row['error']}")
            continue
        cells = [f"{row['median_ms']:.1f}", f"{row['p99_ms']:.1f}"]
        cells += [f"{row['ratio']:.2f}x" if "ratio" in row else ""]
        cells += [f"{value:.1f}" for value in (*row["stages_ms"].values(), row["boxes"])]
        cells += [f"{row['memory_mb']:.0f}", f"{row['start_up_s']:.1f}"]
        print(f"{row['name']:<27}", *(f"{cell:>7}" for cell in cells))
