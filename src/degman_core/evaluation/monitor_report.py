"""The tables of `degman eval monitor`."""

import numpy as np
from scipy.stats import spearmanr

from degman_core.degradations import REGIMES
from degman_core.evaluation.corruptions import CORRUPTIONS, SEVERITIES, expected_regime
from degman_core.evaluation.monitor import Scores
from degman_core.evaluation.statistics import (
    Array,
    auroc_with_interval,
    share_with_interval,
    table,
)

_ON_THE_LENS = ("blocked", "precipitation")
_METHODS = ("S_deg", "Top-3 confidence", "Feature density", "Block rules")


def monitor_sections(scores: Scores) -> dict[str, str]:
    sections = {
        "Frames flagged": _flagged(scores),
        "AUROC, adverse against clean": _adverse(scores),
    }
    if (scores["kind"] == "corrupted").any():
        sections |= {
            "AUROC by severity": _by_severity(scores),
            "AUROC of S_deg by corruption, over all sets": _by_corruption(scores),
            "Regime at severity 3 and up": _confusion(scores),
            "Retention over corruption-by-severity cells": _retention(scores),
        }
    return sections


def _distinct(values: Array) -> list[str]:
    return list(dict.fromkeys(values.tolist()))


def _methods(scores: Scores) -> list[str]:
    return [method for method in _METHODS if method in scores]


def _compare(scores: Scores, method: str, clean: Array, degraded: Array) -> str:
    both = clean | degraded
    return auroc_with_interval(scores[method][both], degraded[both], scores["image"][both])


def _flagged(scores: Scores) -> str:
    labels = np.where(scores["name"] == "", scores["dataset"], scores["name"])
    rows = []
    for kind in ("clean", "adverse", "impaired", "blank"):
        for label in _distinct(labels[scores["kind"] == kind]):
            chosen = (scores["kind"] == kind) & (labels == label)
            levels, kept = scores["level"][chosen], scores["kept"][chosen]
            measured = kept[~np.isnan(kept)] if kind == "impaired" else []
            rows.append(
                [
                    *(
                        label,
                        kind,
                        share_with_interval(levels != "nominal"),
                        (levels == "unsafe").sum(),
                    ),
                    f"{scores['retention'][chosen].mean():.2f}",
                    f"{np.mean(measured):.2f}" if len(measured) else "",
                ]
            )
    return table(["Frames", "Kind", "Not nominal", "Unsafe", "Retention", "Really kept"], rows)


def _adverse(scores: Scores) -> str:
    clean, adverse = scores["kind"] == "clean", scores["kind"] == "adverse"
    rows = [
        [
            name,
            *(
                _compare(scores, method, clean, adverse & (scores["dataset"] == name))
                for method in _methods(scores)
            ),
        ]
        for name in _distinct(scores["dataset"][adverse])
    ]
    return table(["Set", *_methods(scores)], rows) if rows else ""


def _by_severity(scores: Scores) -> str:
    clean = scores["kind"] == "clean"
    sets = {name: scores["dataset"] == name for name in _distinct(scores["dataset"][clean])}
    if len(sets) > 1:
        # As in the paper's mixed-dataset table, each set gives the same number of images.
        images = [np.unique(scores["image"][chosen]) for chosen in sets.values()]
        rng, count = np.random.default_rng(0), min(map(len, images))
        drawn = [rng.choice(numbers, count, replace=False) for numbers in images]
        sets["pooled"] = np.isin(scores["image"], drawn)
    rows = [
        [
            name,
            method,
            *(
                _compare(scores, method, clean & chosen, chosen & (scores["severity"] == s))
                for s in SEVERITIES
            ),
        ]
        for name, chosen in sets.items()
        for method in _methods(scores)
    ]
    return table(["Set", "Score", *SEVERITIES], rows)


def _cell(scores: Scores, corruption: str, severity: int) -> Array:
    return np.asarray((scores["name"] == corruption) & (scores["severity"] == severity))


def _by_corruption(scores: Scores) -> str:
    clean = scores["kind"] == "clean"
    rows = [
        [name, cells[0].sum(), *(_compare(scores, "S_deg", clean, cell) for cell in cells)]
        for name in CORRUPTIONS
        if (cells := [_cell(scores, name, severity) for severity in SEVERITIES])[0].any()
    ]
    return table(["Corruption", "Images", *SEVERITIES], rows)


def _confusion(scores: Scores) -> str:
    chosen = scores["severity"] >= 3
    expected = np.array(
        [
            expected_regime(*pair)
            for pair in zip(scores["name"][chosen], scores["severity"][chosen], strict=True)
        ]
    )
    named, columns = scores["regime"][chosen], ["nominal", *REGIMES, "soiled", "rotated"]
    # Spatter, snow and frost are drawn on the lens.
    right = (named == expected) | ((named == "soiled") & np.isin(expected, _ON_THE_LENS))
    rows = [
        [regime, *((named[expected == regime] == column).sum() for column in columns)]
        for regime in np.unique(expected)
    ]
    return (
        f"Right: {share_with_interval(right)}. "
        f"Among flagged frames: {right.sum()} of {(named != 'nominal').sum()}.\n\n"
        + table(["Expected", *columns], rows)
    )


def _retention(scores: Scores) -> str:
    measured = ~np.isnan(scores["kept"])
    cells = [
        rows
        for name in CORRUPTIONS
        for s in SEVERITIES
        if (rows := measured & _cell(scores, name, s)).any()
    ]
    if len(cells) < 2:
        return ""
    truth, estimate = (
        np.array([scores[field][rows].mean() for rows in cells]) for field in ("kept", "retention")
    )
    return (
        f"Spearman {spearmanr(truth, estimate).statistic:.2f}, "
        f"mean error {np.abs(truth - estimate).mean():.3f}, "
        f"over {len(cells)} cells "
        f"of {np.mean([rows.sum() for rows in cells]):.0f} images on average."
    )
