"""rosbag2's sqlite3 files."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from degman_core.frames.bag_files import BagFile, Index, Raw, Topic


class SqliteFile(BagFile):
    _MESSAGES = (
        "SELECT name, timestamp, data FROM messages CROSS JOIN topics ON topic_id = topics.id"
    )

    def stated_index(self) -> Index:
        self._note_topics()
        totals = [
            *self._query(
                "SELECT name, count(*), min(timestamp), max(timestamp) FROM messages "
                "JOIN topics ON topic_id = topics.id GROUP BY name"
            )
        ]
        span = (min(row[2] for row in totals), max(row[3] for row in totals)) if totals else None
        return Index(Counter({name: count for name, count, *_ in totals}), span)

    def _indexed(self, topic: str) -> Iterator[Raw]:
        return self._query(f"{self._MESSAGES} WHERE name = ? ORDER BY timestamp", topic)

    def _in_file_order(self) -> Iterator[Raw]:
        self._note_topics(strict=False)
        return self._query(f"{self._MESSAGES} ORDER BY messages.id", strict=False)

    def _note_topics(self, strict: bool = True) -> None:
        rows = self._query("SELECT name, type, serialization_format FROM topics", strict=strict)
        self.topics = {name: Topic(kind, encoding) for name, kind, encoding in rows}

    @cached_property
    def _address(self) -> str:
        log = Path(f"{self._path}-wal")
        if not log.exists():
            return f"{self._path.absolute().as_uri()}?immutable=1"
        # A recorder that died left its last messages in the log, and replaying it writes.
        shutil.copyfile(log, Path(self._scratch.name, "copy-wal"))
        return shutil.copyfile(self._path, Path(self._scratch.name, "copy")).as_uri()

    def _query(self, query: str, *values: str, strict: bool = True) -> Iterator[Any]:
        with closing(sqlite3.connect(self._address, uri=True, check_same_thread=False)) as database:
            if not strict:
                self.damage = f"{self.name} is cut short or damaged"
                # This also makes SQLite read a file that is shorter than its header says.
                database.execute("PRAGMA writable_schema = ON")
            yield from database.execute(query, values)
