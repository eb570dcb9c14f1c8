"""frames.jsonl, and the summary of a run."""

import json
from collections import Counter
from pathlib import Path

from degman_core.camera.gate import Verdict
from degman_core.camera.record import frame_record
from degman_core.camera.scoring import Scored
from degman_core.results import Level

RECORDS, REPORT, VIDEO, BAG = "frames.jsonl", "report.html", "annotated.mp4", "results_bag"


class RecordWriter:
    def __init__(self, path: Path) -> None:
        # Line-buffered, so that a run that is killed keeps what it has done.
        self._file = path.open("w", buffering=1, encoding="utf-8")
        self._count = 0

    def write(self, scored: Scored, verdict: Verdict) -> None:
        self._file.write(json.dumps(frame_record(self._count, scored, verdict)) + "\n")
        self._count += 1

    def close(self) -> None:
        self._file.close()


class Summary:
    def __init__(self) -> None:
        self.levels: Counter[str] = Counter()
        self.states: Counter[str] = Counter()
        self.regimes: Counter[str] = Counter()
        self.classes: Counter[str] = Counter()
        self.errors = self.scored = self.closures = self.safe = self.repaired = self.dirty = 0
        self.first_error: str | None = None
        self.most_soiled = 0.0
        # What is wrong with the source's files, and whether it was read to its end.
        self.damage, self.whole = "", False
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
        self.dirty += scored.needs_cleaning
        self.errors += scored.problem is not None
        self.first_error = self.first_error or scored.error
        if (result := scored.result) is None:
            return
        self.scored += 1
        self.repaired += result.enhanced
        self.most_soiled = max(self.most_soiled, result.soiled_share or 0)
        self.classes.update(name for *_, name in result.detections)
        if result.level != Level.NOMINAL:
            self.regimes[result.regime] += 1

    def rows(self) -> dict[str, str]:
        soiling = [f"at most {self.most_soiled:.0%} of the view"] * (self.most_soiled >= 0.005)
        soiling += [f"needs cleaning in {self.dirty} frames"] * bool(self.dirty)
        rows = {
            "Frame levels": tally(self.levels),
            "Gate states": f"{tally(self.states)}; closed {self.closures} times",
            "Causes": tally(self.regimes),
            "Soiling": "; ".join(soiling),
            "Detections": tally(self.classes),
            "Unusable": f"{self.errors} (first: {self.first_error})" if self.errors else "",
            "Damage": self.damage,
            "Stopped": "" if self.whole else "before the end of the recording",
        }
        return {title: text for title, text in rows.items() if text}

    def lines(self) -> list[str]:
        return [f"  {title:<14}{text}" for title, text in self.rows().items()]


def tally(counts: Counter[str], most: int = 8) -> str:
    text = ", ".join(f"{count} {name}" for name, count in counts.most_common(most))
    return text + ", ..." * (len(counts) > most)


def say(*lines: str) -> None:
    # Names come from files, and must not steer the terminal.
    for line in lines:
        print("".join(letter if letter.isprintable() else "?" for letter in line))
