"""degman bench"""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from degman_core.assets import street_clip
from degman_core.cli.options import PIPELINE, SOURCE, PipelineOptions, SourceOptions, parse_size
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.perception.loading import with_absolute_paths
from degman_core.perception.pipeline import Pipeline
from degman_core.storage import set_aside


def bench(
    source: Path | None = None,
    *,
    size: tuple[str, ...] = ("1280x720",),
    sent_as: Literal["bgr", "bayer", "jpeg"] = "bgr",
    frames: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 200,
    rivals: bool = True,
    compiled: bool = True,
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
        compiled: On a GPU, also time it under torch.compile, which takes minutes to start.
        out: The folder for bench.json.
    """
    from degman_core.benchmark.turns import benchmark, endless, entries

    sizes = [parse_size(text) for text in size]
    footage = open_source(source, reading) if source else street_clip()
    if next(footage.images(), None) is None:
        raise DegmanError(f"{source} gave no usable frame")
    loaded, results = Pipeline.from_settings(with_absolute_paths(pipeline)), {}
    for width, height in sizes:
        field = entries(loaded, (width, height), compiled)
        field = [entry for entry in field if rivals or entry.predict is None]
        rows = benchmark(field, endless(footage, (width, height)), sent_as, frames)
        results[f"{width}x{height}"] = rows
        print(
            f"\n{width}x{height} {sent_as}, {rows[0]['engine']}, "
            f"{rows[0]['repaired']} of {frames} frames repaired"
        )
        _show(rows)
    set_aside(out, ["bench.json"])
    (out / "bench.json").write_text(json.dumps(results, indent=1), "utf-8")
    print("\nTimes are in ms. Ratio is their time for a frame over degman's of like precision:")
    print("its median, and the range of the middle half of the frames.")
    print(f"Wrote {out / 'bench.json'}")


def _show(rows: list[dict[str, Any]]) -> None:
    titles = ["median", "p99", "CPU", "ratio", "from", "to"]
    titles += [*rows[0]["stages_ms"], "boxes", "MB", "start s"]
    print(" " * 31, *(f"{title:>7}" for title in titles))
    for row in rows:
        if "error" in row:
            print(f"{row['name']:<31}  did not run: {row['error']}")
            continue
        cells = [f"{row[name]:.1f}" for name in ("median_ms", "p99_ms", "cpu_ms")]
        ratios = [row["ratio"], *row["ratio_quartiles"]] if "ratio" in row else []
        cells += [f"{ratio:.2f}x" for ratio in ratios] or [""] * 3
        cells += [f"{value:.1f}" for value in (*row["stages_ms"].values(), row["boxes"])]
        cells += [f"{row['memory_mb']:.0f}", f"{row['start_up_s']:.1f}"]
        print(f"{row['name']:<31}", *(f"{cell:>7}" for cell in cells))
