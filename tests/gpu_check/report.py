"""What a run leaves behind. Each file grows as the run goes, so one that is killed loses little.

They are few and bounded, since a borrowed machine may let only so much be copied back.
"""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

FAILED = "FAILED"
MISSING = "MISSING"
LIMITED = "LIMITED"
NO_TIME = "no time"
NOT_PASSED = (FAILED, MISSING, LIMITED, NO_TIME)

ROOMY_BYTES = 12 << 20  # A log past this size takes only short entries.
LONG_ENTRY, SHORT_ENTRY = 600_000, 6_000
NOTES_REPEATED = 25


@dataclass
class Row:
    name: str
    cells: dict[str, str]  # by way
    notes: list[str] = field(default_factory=list)

    @property
    def has_passed(self) -> bool:
        return not any(cell in NOT_PASSED for cell in self.cells.values())


class Log:
    """Any thread may add to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        path.touch()

    def add(self, title: str, text: str = "") -> None:
        with self._lock, self.path.open("a", encoding="utf-8") as file:
            most = LONG_ENTRY if file.tell() < ROOMY_BYTES else SHORT_ENTRY
            if len(text) > most:
                head, tail = text[: most // 6], text[most // 6 - most :]
                text = f"{head}\n[{len(text) - most} characters are left out]\n{tail}"
            print(f"=== {time.strftime('%T')} {title}", text.rstrip(), sep="\n", file=file)


class Report:
    """Only the main thread may print."""

    def __init__(self, folder: Path, ways: Sequence[str]) -> None:
        self.folder, self.ways = folder, ways
        self.programs, self.hosts, self.reruns = (
            Log(folder / f"{name}.log") for name in ("programs", "hosts", "reruns")
        )
        self.rows: list[Row] = []
        self._start = time.monotonic()

    @property
    def has_passed(self) -> bool:
        return all(row.has_passed for row in self.rows)

    def say(self, text: str = "") -> None:
        print(text, flush=True)
        with (self.folder / "report.txt").open("a", encoding="utf-8") as file:
            print(text, file=file)

    def _line(self, name: str, cells: Sequence[str]) -> None:
        self.say(f"{name:37} {''.join(f'{cell:17} ' for cell in cells)}".rstrip())

    def begin(self, stage: str) -> None:
        self.say()
        titles = [{"direct": "Direct", "tls": "TLS"}.get(way, way) for way in self.ways]
        self._line(f"{stage} (from {time.monotonic() - self._start:.0f} s)", titles)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self._line(row.name, [row.cells.get(way, "-") for way in self.ways])
        for note in row.notes:
            self.say(f"    {note}")

    def conclude(self) -> None:
        """The causes come again, since the end of the output may be all that is seen."""
        self.say()
        failed = [row for row in self.rows if not row.has_passed and row.notes]
        for row in failed[:NOTES_REPEATED]:
            self.say(f"{row.name}: {row.notes[0]}"[:400])
        count = Counter(cell for row in self.rows for cell in row.cells.values())
        self.say(
            f"{count[FAILED]} failed, {count[MISSING]} lacked what they need, {count[LIMITED]} "
            f"were limited and {count[NO_TIME]} had no time, in "
            f"{time.monotonic() - self._start:.0f} s. The logs are in {self.folder}."
        )
