"""A rating study: one SQLite file of replies and answers. Each answer is committed before the next item is shown."""

import hashlib
import json
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error

STUDY_FORMAT_VERSION = 2
RATING_MEASURES = ("empathy", "relevance", "fluency")
STUDY_SCHEMA_SQL = f"""
pragma user_version = {STUDY_FORMAT_VERSION};
create table study (seed integer not null, secret text not null);
create table items (
    item integer primary key, sample_id text not null, history text not null,
    run text not null, reply text not null, other_run text, other_reply text, roles text not null
);
create table answers (
    rater text not null, item integer not null references items,
    empathy integer, relevance integer, fluency integer, outcome text, rated_at text not null,
    primary key (rater, item)
);
"""
RATING_COLUMNS: dict[str, pl.DataType] = {
    **dict.fromkeys(("rater", "sample_id", "run", "reply", "other_run", "other_reply"), pl.String()),
    **dict.fromkeys(RATING_MEASURES, pl.Int32()),
    **dict.fromkeys(("outcome", "rated_at"), pl.String()),
}
RATINGS_SCHEMA = pl.Schema({"study": pl.String(), **RATING_COLUMNS, "rated_at": pl.Datetime("us", "UTC")})


class StudyItem(NamedTuple):
    """One reply to score, or a pair of replies to choose between."""

    item_id: int
    sample_id: str
    history: str  # JSON
    run: str
    reply: str
    other_run: str | None
    other_reply: str | None
    roles: str | None = None  # JSON; format 1 has no such column

    def get_roles(self) -> list[str]:
        """Return each turn's role. Format 1's replies were generated from alternating roles, so it keeps those."""
        if self.roles is not None:
            return list(json.loads(self.roles))
        turn_count = len(json.loads(self.history))
        return ["speaker" if (turn_count - index) % 2 else "listener" for index in range(turn_count)]


@dataclass(frozen=True)
class Task:
    """The item displayed to a rater. `ticket` is None when the rater has answered all items."""

    done: int
    total: int
    ticket: str | None
    history: list[str]
    roles: list[str]
    replies: list[str]


class Study:
    """An open study. Item order, reply order and tickets derive from a secret in the file, so they reveal no run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem
        with self._open_connection() as connection:
            if (format_version := connection.execute("pragma user_version").fetchone()[0]) > STUDY_FORMAT_VERSION:
                raise EmpathflowError(
                    f"{path} was written by a newer empathflow (format {format_version}). Upgrade to read it."
                )
            self._secret = connection.execute("select secret from study").fetchone()[0]
            self.items = [StudyItem(*row) for row in connection.execute("select * from items order by item")]

    def get_next_task(self, rater: str) -> Task:
        """Return the next unanswered item of `rater`. Dialogues are shuffled, and so are the items within each."""
        rater = _normalize_rater_name(rater)
        with self._open_connection() as connection:
            rows = connection.execute("select item from answers where rater = ?", [rater])
            answered_ids = {item_id for (item_id,) in rows}
        remaining_items = [item for item in self.items if item.item_id not in answered_ids]
        if not remaining_items:
            return Task(len(answered_ids), len(self.items), None, [], [], [])
        item = min(
            remaining_items,
            key=lambda item: (
                self._compute_keyed_hash(rater, item.sample_id),
                self._compute_keyed_hash(rater, item.item_id),
            ),
        )
        replies = [item.reply] if item.other_reply is None else [item.reply, item.other_reply]
        if self._is_swapped(rater, item):
            replies.reverse()
        ticket = self._compute_keyed_hash(rater, item.item_id)
        return Task(len(answered_ids), len(self.items), ticket, json.loads(item.history), item.get_roles(), replies)

    def save_scores(
        self, rater: str, ticket: str, empathy: int, relevance: int, fluency: int, *, replace: bool = False
    ) -> None:
        """Store the three scores that `rater` gave to the item that `ticket` identifies."""
        rater = _normalize_rater_name(rater)
        item = self._find_item(rater, ticket, is_pair=False)
        self._save_answer(rater, item, (empathy, relevance, fluency, None), replace=replace)

    def save_choice(self, rater: str, ticket: str, choice: str, *, replace: bool = False) -> None:
        """Store `choice` ("first", "second" or "tie", in display order) as the outcome for the item's `run`."""
        rater = _normalize_rater_name(rater)
        item = self._find_item(rater, ticket, is_pair=True)
        winning_choice = "second" if self._is_swapped(rater, item) else "first"
        outcome = {"tie": "tie", winning_choice: "win"}.get(choice, "loss")
        self._save_answer(rater, item, (None, None, None, outcome), replace=replace)

    def get_ratings(self) -> pl.DataFrame:
        """Return one row per answer, with `RATINGS_SCHEMA`."""
        with self._open_connection() as connection:
            sql = f"select {', '.join(RATING_COLUMNS)} from answers join items using (item) order by item, rater"
            return _create_ratings_frame(self.name, connection.execute(sql).fetchall())

    def summary(self) -> pl.DataFrame:
        """Return the mean, 95% interval and rater agreement for each run and measure, or each pair and outcome."""
        from empathflow.pipeline.ratings.summary import summarize_ratings

        return summarize_ratings(self.get_ratings(), RATING_MEASURES)

    def _find_item(self, rater: str, ticket: str, *, is_pair: bool) -> StudyItem:
        for item in self.items:
            if self._compute_keyed_hash(rater, item.item_id) == ticket and (item.other_run is not None) == is_pair:
                return item
        raise EmpathflowError("The answer's ticket matches no item of this study. Reload the page.")

    def _save_answer(self, rater: str, item: StudyItem, answer: tuple[int | str | None, ...], *, replace: bool) -> None:
        """Store `answer`. Without `replace`, keep a saved answer, and raise if it differs. A retry is idempotent."""
        row = [rater, item.item_id, *answer, datetime.now(UTC).isoformat(timespec="microseconds")]
        with self._open_connection() as connection:
            if connection.execute("select secret from study").fetchone() != (self._secret,):
                raise EmpathflowError(
                    f"The study {self.name} was replaced by another study of the same name. Restart its server."
                )
            conflict_action = "replace" if replace else "ignore"
            connection.execute(f"insert or {conflict_action} into answers values (?, ?, ?, ?, ?, ?, ?)", row)
            sql = f"select {', '.join(RATING_MEASURES)}, outcome from answers where rater = ? and item = ?"
            if connection.execute(sql, [rater, item.item_id]).fetchone() != answer:
                raise EmpathflowError(
                    f"Not saved: the rater {rater!r} has already answered that item, perhaps in another tab. "
                    "The earlier answer was kept."
                )

    def _compute_keyed_hash(self, rater: str, *values: object) -> str:
        return hashlib.sha256(json.dumps([self._secret, rater, *values]).encode()).hexdigest()

    def _is_swapped(self, rater: str, item: StudyItem) -> bool:
        return self._compute_keyed_hash(rater, item.item_id, "side") < "8"

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        try:
            uri = f"{self.path.absolute().as_uri()}?mode=rw"  # mode=rw never creates a missing file
            with closing(sqlite3.connect(uri, timeout=30, uri=True)) as connection, connection:
                yield connection
        except sqlite3.Error as error:
            raise EmpathflowError(f"The study {self.path.name} cannot be read or written: {error}.") from error


def get_study_path(workspace: Path, name: str) -> Path:
    return workspace / "ratings" / f"{name}.sqlite"


def find_study(workspace: Path, name: str) -> Study:
    if name not in (names := _list_study_names(workspace)):
        raise create_unknown_name_error("study", name, names)
    return Study(get_study_path(workspace, name))


def read_ratings(workspace: Path) -> pl.DataFrame:
    """Return all answers of all studies in `workspace`."""
    return pl.concat(
        [
            RATINGS_SCHEMA.to_frame(),
            *(Study(get_study_path(workspace, name)).get_ratings() for name in _list_study_names(workspace)),
        ]
    )


def _list_study_names(workspace: Path) -> list[str]:
    return sorted(path.stem for path in (workspace / "ratings").glob("[!.]*.sqlite"))


def _create_ratings_frame(study_name: str, rows: list[tuple[object, ...]]) -> pl.DataFrame:
    rated_at = pl.col("rated_at").str.to_datetime("%+", time_unit="us", time_zone="UTC")
    frame = pl.DataFrame(rows, RATING_COLUMNS, orient="row").with_columns(rated_at, study=pl.lit(study_name))
    return frame.select(RATINGS_SCHEMA.names())


def _normalize_rater_name(rater: str) -> str:
    """Return `rater` with case and whitespace normalized, so that a returning rater's name matches."""
    name = " ".join(unicodedata.normalize("NFKC", rater).casefold().split())
    if not name or not name.isprintable():
        raise EmpathflowError(
            "The rater name is empty or has unprintable characters. Enter a name, or a code that you will remember."
        )
    return name
