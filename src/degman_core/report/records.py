"""frames.jsonl, and the summary of a run."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from degman_core.camera.gate import Verdict
from degman_core.results import State
from degman_core.watch import Scored


def frame_record(
    index: int, scored: Scored, verdict: Verdict, has_detector: bool
) -> dict[str, Any]:
    """`detections` is null, not empty, where no detector looked."""
    result = scored.result
    detections = None
    if result is not None and has_detector:
        detections = [
            {
                "xyxy": [round(v, 2) for v in xyxy],
                "confidence": round(confidence, 4),
                "class_id": class_id,
                "name": name,
            }
            for xyxy, confidence, class_id, name in result.detections
        ]
    return {
        "frame": index,
        "stamp": scored.frame.stamp,
        "file": scored.frame.name,
        "s_deg": result and round(result.s_deg, 5),
        "threshold": result and round(result.threshold, 5),
        "level": scored.level,
        "state": verdict.state,
        "safe": verdict.safe,
        "cause": verdict.cause,
        "regime": result and result.regime,
        "retention": result and round(result.retention, 3),
        "enhanced": bool(result and result.enhanced),
        "error": scored.error,
        "detections": detections,
    }


class RecordWriter:
    def __init__(self, path: Path, has_detector: bool) -> None:
        # Line-buffered, so that a run that is killed keeps what it has done.
        self._file = path.open("w", buffering=1, encoding="utf-8")
        self._has_detector = has_detector
        self._count = 0

    def write(self, scored: Scored, verdict: Verdict) -> None:
        self._file.write(
            json.dumps(frame_record(self._count, scored, verdict, self._has_detector)) + "\n"
        )
        self._count += 1

    def close(self) -> None:
        self._file.close()


class Summary:
    def __init__(self) -> None:
        self.levels: Counter[str] = Counter()
        self.states: Counter[str] = Counter()
        self.regimes: Counter[str] = Counter()
        self.classes: Counter[str] = Counter()
        self.errors = self.closures = self.safe = self.repaired = 0
        self.first_error: str | None = None
        self._was_safe = False

    @property
    def frames(self) -> int:
        return self.levels.total()

    def add(self, scored: Scored, verdict: Verdict) -> None:
        self.levels[scored.level] += 1
        self.states[verdict.state] += 1
        self.closures += self._was_safe and not verdict.safe
        self._was_safe = verdict.safe
        self.safe += verdict.safe
        if scored.result is None:
            self.errors += 1
            self.first_error = self.first_error or scored.error
            return
        self.repaired += scored.result.enhanced
        self.classes.update(name for *_, name in scored.result.detections)
        if scored.level != State.NOMINAL:
            self.regimes[scored.result.regime] += 1

    def rows(self) -> dict[str, str]:
        rows = {
            "Frame levels": tally(self.levels),
            "Gate states": f"{tally(self.states)}; closed {self.closures} times",
            "Causes": tally(self.regimes),
            "Detections": tally(self.classes),
            "Unusable": f"{self.errors} (first: {self.first_error})" if self.errors else "",
        }
        return {title: text for title, text in rows.items() if text}

    def __str__(self) -> str:
        return "\n".join(f"  {title:<14}{text}" for title, text in self.rows().items())


def tally(counts: Counter[str], most: int = 8) -> str:
    text = ", ".join(f"{count} {name}" for name, count in counts.most_common(most))
    return text + ", ..." * (len(counts) > most)
