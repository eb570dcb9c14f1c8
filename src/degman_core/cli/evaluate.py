"""degman eval"""

import importlib.util
from itertools import chain, islice
from pathlib import Path

import numpy as np
from cyclopts import App

from degman_core.cli.options import PIPELINE, SOURCE, PipelineOptions, SourceOptions
from degman_core.config import DETECTOR
from degman_core.errors import DegmanError
from degman_core.frames import open_source
from degman_core.models.locate import locate_detector
from degman_core.perception.pipeline import Pipeline
from degman_core.storage import set_aside

app = App("eval", "Measure the monitor or the enhancer.")

_OUT = Path("degman-eval")


def _need_extra() -> None:
    if not all(map(importlib.util.find_spec, ("imagecorruptions", "sklearn", "tabulate"))):
        raise DegmanError(
            "evaluation needs the eval extra: run pip install '.[eval]' in degman's folder"
        )


def _publish(report: str, path: Path) -> None:
    path.write_text(report, "utf-8")
    print(f"{report}\nWrote {path}")


@app.command
def monitor(
    clean: list[Path],
    /,
    *,
    adverse: list[Path] | None = None,
    masks: Path | None = None,
    rounds: int | None = None,
    baselines: bool = True,
    out: Path = _OUT,
    cache: Path | None = None,
    source: SourceOptions = SOURCE,
    pipeline: PipelineOptions = PIPELINE,
) -> None:
    """How well S_deg tells clean frames from degraded ones, and the soiling map finds dirt.

    Args:
        clean: Sources of clean frames. Several are reported apart and pooled.
        adverse: A source of really degraded frames to compare with. Can be repeated.
        masks: Pictures, named as the frames, that are black where the lens is clean. Without
            --adverse, the sources are the soiled frames, and only the map is scored.
        rounds: Benchmark corruptions for each image, 0 to 19; 1 by default, or 0 with --adverse.
        baselines: Also score detector confidence, feature density and block rules.
        out: The folder for monitor.md, the scores and the plots.
        cache: A folder that keeps the corrupted images between runs.
    """
    _need_extra()
    from degman_core.evaluation import corruptions, plots
    from degman_core.evaluation.monitor import score_sets
    from degman_core.evaluation.monitor_report import monitor_sections
    from degman_core.evaluation.soiling import soiling_report
    from degman_core.evaluation.statistics import document

    sets = [
        {str(path): open_source(path, source) for path in paths} for paths in (clean, adverse or [])
    ]
    loaded = Pipeline.from_settings(
        pipeline.model_copy(update={"enhance": "off", "confidence": 0.02 if baselines else 0.25})
    )
    sections, scores = {}, None
    if masks:
        frames = chain.from_iterable((sets[1] or sets[0]).values())
        sections["The soiling map"] = soiling_report(loaded, frames, masks)
    if adverse or not masks:
        rounds = int(not adverse) if rounds is None else rounds
        scores = score_sets(
            loaded, sets[0], sets[1], rounds, corruptions.corrupter(cache), baselines
        )
    set_aside(out, ("monitor.md", "scores.npz", "histograms.png", "manifold.png"))
    if scores:
        np.savez_compressed(out / "scores.npz", **scores)  # type: ignore[arg-type]
        plots.plot_scores(scores, out)
        sections |= monitor_sections(scores)
    _publish(document(sections), out / "monitor.md")


@app.command
def detector(
    dataset: Path,
    *,
    split: str = "val",
    images: Path | None = None,
    condition: list[str] | None = None,
    compare: list[Path] | None = None,
    out: Path = _OUT,
    cache: Path | None = None,
    pipeline: PipelineOptions = PIPELINE,
) -> None:
    """mAP of the plain detector, CLAHE and the enhancer, side by side.

    Args:
        dataset: An Ultralytics data.yaml or its folder, or a COCO annotations file.
        split: Which of the data.yaml's splits.
        images: The folder of a COCO file's images; by default the file's own.
        condition: clean (the default), or such as mixed:3 or fog+snow:2. Can be repeated.
        compare: Another enhancer to add to the table. Can be repeated.
        out: The folder for detector.md.
        cache: A folder that keeps the corrupted images between runs.
    """
    _need_extra()
    from degman_core.evaluation.corruptions import corrupter
    from degman_core.evaluation.datasets import load_dataset
    from degman_core.evaluation.detector import LEAST_CONFIDENCE, Method, clahe, detector_report

    def load(**changes: str) -> Pipeline:
        return Pipeline.from_settings(
            pipeline.model_copy(update={"confidence": LEAST_CONFIDENCE, **changes})
        )

    examples, plain = load_dataset(dataset, split, images), load(enhance="off")
    methods: dict[str, Method] = {"plain": plain, "CLAHE": lambda bgr: plain(clahe(bgr))}
    methods[f"enhance={pipeline.enhance}"] = load()
    methods |= {
        str(path): load(enhancer=str(path), enhance="on" if pipeline.enhance == "on" else "auto")
        for path in compare or []
    }
    report = detector_report(
        examples,
        condition or ["clean"],
        methods,
        plain.engine.spec.names,
        pipeline.classes,
        corrupter(cache),
    )
    set_aside(out, ["detector.md"])
    _publish(report, out / "detector.md")


@app.command
def prior(clean: Path, *, detector: str = DETECTOR, count: int = 100, out: Path = _OUT) -> None:
    """Draw the Deep Channel Prior: Gram matrices cluster by degradation where raw features do not.

    Args:
        clean: A source of clean frames.
        detector: Ultralytics weights, by path or name.
        count: How many of the frames to use.
        out: The folder for prior.png.
    """
    _need_extra()
    from degman_core.evaluation.corruptions import corrupter
    from degman_core.evaluation.prior import plot_prior

    frames = islice(open_source(clean).images(), count)
    set_aside(out, ["prior.png"])
    for title, accuracy in plot_prior(
        locate_detector(detector), frames, corrupter(None), out / "prior.png"
    ).items():
        print(f"{title}: the nearest neighbours name the degradation in {accuracy:.0f}% of views")
    print(f"Wrote {out / 'prior.png'}")
