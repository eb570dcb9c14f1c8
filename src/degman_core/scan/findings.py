"""What one camera's frames on one drive add up to."""

from collections import Counter

from degman_core.camera.episodes import NO_FRAMES, Cause, Episode, EpisodeFinder, badness
from degman_core.camera.gate import Verdict
from degman_core.camera.scoring import Scored
from degman_core.config import GateSettings
from degman_core.frames import Source
from degman_core.report.html import small_jpeg
from degman_core.results import Fault, Level
from degman_core.scan.rows import CameraRow, EpisodeRow

# A camera needs attention from this share of a drive, or these seconds of a broken stream.
_LASTING_SHARE, _BROKEN_SECONDS = 0.1, 5.0
# A lens stays out of focus, while blur from motion comes and goes.
_BLURRED_SHARE = 0.5
_SOILED = Cause(Fault.SOILED, "soiled")


class Findings:
    """It fills in `row`."""

    def __init__(self, row: CameraRow, gate: GateSettings, source: Source) -> None:
        self.row, self.episodes = row, list[EpisodeRow]()
        self._finder, self._span = EpisodeFinder(gate, source), source.span
        self._mendable, self._weather = Counter[Cause](), Counter[Cause]()
        self._examples: dict[Cause, Scored] = {}
        self._last_picture: Scored | None = None
        self._shown: Scored | None = None
        self._soiled_sum, self._dirty_frames = 0.0, 0

    def add(self, scored: Scored, verdict: Verdict) -> None:
        row = self.row
        self._keep(self._finder.add(scored, verdict))
        row.frames += 1
        row.flagged_frames += scored.level != Level.NOMINAL
        row.unusable_frames += scored.result is None
        row.error = row.error or (not scored.frame.awaited and scored.error) or ""
        row.needs_cleaning = scored.needs_cleaning
        if scored.result is not None:
            self._last_picture = scored
            self._soiled_sum += scored.result.soiled_share or 0.0
        if scored.needs_cleaning:
            self._dirty_frames += 1
            self._offer(_SOILED, scored)

    def finish(self, whole: bool) -> None:
        row, mendable = self.row, self._mendable
        self._keep(self._finder.finish(whole))
        row.seconds, row.start_stamp = self._finder.now, self._finder.first_stamp
        if whole and not row.frames and self._span:
            row.start_stamp, row.seconds = self._span[0], self._span[1] - self._span[0]
            mendable += Counter({NO_FRAMES: row.seconds})
        # Dirt that is too faint to close the gate wants washing all the same.
        dirty = row.seconds * self._dirty_frames / max(row.frames, 1)
        flagged = sum(seconds for cause, seconds in mendable.items() if cause.fault == Fault.SOILED)
        mendable += Counter({_SOILED: max(dirty - flagged, 0)})
        row.soiled_share = self._soiled_sum / max(row.frames - row.unusable_frames, 1)
        row.cause = "".join(str(cause) for cause, _ in (mendable + self._weather).most_common(1))
        row.workshop_seconds, row.weather_seconds = mendable.total(), self._weather.total()
        if not mendable:
            return
        main = mendable.most_common(1)[0][0]
        row.workshop_cause, row.workshop_fault = str(main), str(main.fault)
        row.workshop_share = min(row.workshop_seconds / row.seconds, 1)
        self._shown = self._examples.get(main, self._last_picture)
        broken = sum(s for c, s in mendable.items() if not c.regime or c.fault == Fault.CORRUPT)
        blurred = sum(s for cause, s in mendable.items() if cause.fault == Fault.DEGRADED)
        row.needs_attention = (
            row.needs_cleaning
            or broken >= _BROKEN_SECONDS
            or blurred >= _BLURRED_SHARE * row.seconds
            or row.workshop_seconds - blurred >= _LASTING_SHARE * row.seconds
        )

    def picture(self) -> bytes | None:
        """Of the main fault that a workshop can mend, if there is one."""
        shown = self._shown
        if shown is None or shown.frame.image is None:
            return None
        return small_jpeg(shown.frame.image, shown.result)

    def _keep(self, ended: list[Episode]) -> None:
        row = self.row
        for episode in ended:
            own = {
                "input": row.input,
                "camera": row.camera,
                "cause": str(episode.cause),
                "fault": str(episode.cause.fault),
                "start_stamp": self._finder.first_stamp + episode.start,
            }
            rest = {name: getattr(episode, name) for name in EpisodeRow.model_fields.keys() - own}
            self.episodes.append(EpisodeRow.model_validate(own | rest))
            row.episodes += 1
            row.lost_seconds += episode.lost_seconds
            self._mendable += episode.mendable
            self._weather += episode.causes - episode.mendable
            for cause, (_, scored) in episode.examples.items():
                self._offer(cause, scored)

    def _offer(self, cause: Cause, scored: Scored) -> None:
        better = cause not in self._examples or badness(scored) > badness(self._examples[cause])
        if better and cause.for_workshop and scored.frame.image is not None:
            self._examples[cause] = scored
