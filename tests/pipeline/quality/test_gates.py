"""A failure of each gate. The sample has 343 edges, 285 terms, 697 vectors, and 648 turns in 240 dialogues."""

import shutil

import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.data_contracts.settings.operations import BUILT_IN_CHECKS
from empathflow.pipeline.quality.gate_files import BUILT_IN_GATE_DIRECTORY
from empathflow.pipeline.storage.versions import list_version_directories, open_current_snapshot
from tests.support.builds import build_tables, copy_sample
from tests.support.source_files import write_lines


@pytest.fixture
def sources(tmp_path):
    return copy_sample(tmp_path / "sources")


@pytest.fixture
def published_sources(tmp_path, sources):
    build_tables(tmp_path, gated=True, **sources)
    return sources


def edit_lines(path, transform):
    path.write_text("".join(f"{line}\n" for line in transform(path.read_text().splitlines())))


def get_check_result(workspace, name):
    return next(result for result in Workspace(workspace).check() if result.name == name)


def write_check(workspace, name, sql):
    (workspace / "checks").mkdir(exist_ok=True)
    (workspace / "checks" / name).write_text(sql)


def test_every_built_in_gate_has_settings():
    assert {path.stem for path in BUILT_IN_GATE_DIRECTORY.glob("*.sql")} == set(BUILT_IN_CHECKS)


def test_rejects_gate_blocks_publication_and_names_the_lines(tmp_path, sources):
    edit_lines(sources["vad"], lambda lines: lines + [f"word{index}\thigh\t0.5\t0.5" for index in range(95)])
    with pytest.raises(EmpathflowError, match=r"rejects: 0\.25, .*\n.*line=287, reason='a rating is not a number'"):
        build_tables(tmp_path, gated=True, **sources)
    assert list_version_directories(tmp_path) == []
    assert build_tables(tmp_path, {"checks.rejects.threshold": 0.25}, gated=True, **sources).number == 1


def test_leakage_gate_blocks_training_dialogues_repeated_in_the_test_split(tmp_path, sources):
    copied_lines = [f"copy-{line}" for line in (sources["dialogues"] / "train.csv").read_text().splitlines()[1:]]
    first_dialogue_lines = [line for line in copied_lines if line.split(",")[0] == copied_lines[0].split(",")[0]]
    edit_lines(sources["dialogues"] / "test.csv", lambda lines: lines + first_dialogue_lines)
    with pytest.raises(EmpathflowError, match=rf"leakage: {1 / 49:.6g}, .*\n.*'copy-.*split='test'.*in_split='train'"):
        build_tables(tmp_path, gated=True, **sources)


def test_coverage_gates_warn_with_the_measured_value(tmp_path, sources, caplog):
    sources["vad"].write_text("storm\t0.2\t0.9\t0.5\nunsaid\t0.5\t0.1\t0.5\n")
    sources["vectors"].write_text("storm 1 0\nfear 0 1\n")
    build_tables(tmp_path, gated=True, **sources)
    tokens = [token for turn in Workspace(tmp_path).query("select tokens from utterances")["tokens"] for token in turn]
    histories = Workspace(tmp_path).query("select history_tokens from samples")["history_tokens"].to_list()
    results = {result.name: result for result in Workspace(tmp_path).check() if result.status == "warning"}
    assert set(results) == {"lexicon_coverage", "vector_coverage", "concept_coverage"}
    assert results["vector_coverage"].figure == pytest.approx(
        sum(token in ("storm", "fear") for token in tokens) / len(tokens)
    )
    assert results["concept_coverage"].figure == pytest.approx(
        sum(bool({"storm", "storms"} & {*history}) for history in histories) / 324
    )
    assert results["vector_coverage"].figure < results["lexicon_coverage"].figure < 0.02
    assert "lexicon_coverage" in caplog.text


def test_gate_level_can_be_raised_to_error(tmp_path, sources):
    settings = {"checks.lexicon_coverage.level": "error", "checks.lexicon_coverage.threshold": 0.99}
    with pytest.raises(EmpathflowError, match=r"lexicon_coverage: 0\.5.*\n.*token="):
        build_tables(tmp_path, settings, gated=True, **sources)


@pytest.mark.parametrize(("split", "expected_value"), [("train", 1 / 24), ("test", 0)])
def test_label_balance_gate_names_the_rarest_label(tmp_path, sources, split, expected_value):
    edit_lines(sources["dialogues"] / f"{split}.csv", lambda lines: [*lines, "odd,1,sadd,x,1,Hello,,"])
    build_tables(tmp_path, gated=True, **sources)
    result = get_check_result(tmp_path, "label_balance")
    assert (result.status, result.figure) == ("warning", pytest.approx(expected_value))
    assert result.examples[0].startswith("emotion='sadd'")


@pytest.mark.parametrize(
    ("file_name", "transform", "expected_value"),
    [
        ("vad.txt", lambda lines: lines[:-57], 57 / 285),
        ("vad.txt", lambda lines: lines + [f"word{index}\t0.5\t0.5\t0.5" for index in range(57)], 57 / 285),
        ("vectors.txt", lambda lines: lines[:-97], 97 / 697),
        ("conceptnet.csv", lambda lines: lines[:1], 342 / 343),
    ],
)
def test_drift_counts_new_content_under_the_same_path(
    tmp_path, published_sources, file_name, transform, expected_value
):
    edit_lines(tmp_path / "sources" / file_name, transform)
    with pytest.raises(EmpathflowError, match=rf"(?s)drift: {expected_value:.6g}, .*row=.*--accept-drift"):
        build_tables(tmp_path, gated=True, **published_sources)
    assert open_current_snapshot(tmp_path).number == 1


def relabel_dialogues(sources):
    for split in ("train", "valid", "test"):
        edit_lines(
            sources["dialogues"] / f"{split}.csv", lambda lines: [line.replace(",sad,", ",proud,") for line in lines]
        )


def test_drift_blocks_relabelled_dialogues_until_accepted(tmp_path, published_sources):
    relabel_dialogues(published_sources)
    for _ in range(2):
        with pytest.raises(EmpathflowError, match=r"source='dialogues', row=.*change='changed'"):
            build_tables(tmp_path, gated=True, **published_sources)
    assert build_tables(tmp_path, gated=True, accept_drift=True, **published_sources).number == 2
    edit_lines(published_sources["vad"], lambda lines: lines[:-1])
    assert build_tables(tmp_path, gated=True, **published_sources).number == 3


def test_drift_baseline_is_reset_by_a_new_path_with_a_log_message(tmp_path, published_sources, caplog):
    caplog.set_level("INFO")
    relabel_dialogues(published_sources)
    published_sources["dialogues"] = shutil.move(published_sources["dialogues"], tmp_path / "relabelled")
    assert build_tables(tmp_path, gated=True, **published_sources).number == 2
    assert "sources.dialogues has a new path" in caplog.text


@pytest.mark.parametrize("settings", [{"knowledge.per_word": 4}, {"corpus.mask": False}, {"encodings.vad": "cp1252"}])
@pytest.mark.parametrize(("source", "file_name"), [("vad", "vad.txt"), ("dialogues", "dialogues/train.csv")])
def test_drift_is_checked_whichever_setting_changes(tmp_path, published_sources, settings, source, file_name):
    edit_lines(tmp_path / "sources" / file_name, lambda lines: lines[:101])
    with pytest.raises(EmpathflowError, match=rf"drift: .*\n.*source='{source}'.*change='gone'"):
        build_tables(tmp_path, settings, gated=True, **published_sources)
    assert open_current_snapshot(tmp_path).number == 1


@pytest.mark.parametrize(
    ("damaged_table", "message"), [("lexicon", "last table is damaged: lexicon"), ("vectors", "drift: 0.2,")]
)
def test_drift_is_not_skipped_when_a_table_is_damaged(tmp_path, published_sources, damaged_table, message):
    open_current_snapshot(tmp_path).get_path(damaged_table).write_bytes(b"noise")
    edit_lines(published_sources["vad"], lambda lines: lines[:-57])
    with pytest.raises(EmpathflowError, match=rf"(?s){message}.*--accept-drift"):
        build_tables(tmp_path, gated=True, **published_sources)
    assert build_tables(tmp_path, gated=True, accept_drift=True, **published_sources).number == 2


def test_drift_counts_words_removed_from_the_block_list(tmp_path, sources):
    block_list = sources["block_list"] = write_lines(tmp_path / "blocked.txt", "one", "two")
    build_tables(tmp_path, gated=True, **sources)
    write_lines(block_list, "one", "two", "three", "four")
    assert build_tables(tmp_path, gated=True, **sources).number == 2
    write_lines(block_list, "one")
    with pytest.raises(EmpathflowError, match=r"drift: 0\.75, .*\n.*source='block_list'"):
        build_tables(tmp_path, gated=True, **sources)


def test_drift_counts_lost_dialogues_but_not_rehashed_ids_and_hides_unmasked_ids(tmp_path):
    rows = [f"+155501044{index:02},{role},text {index}" for index in range(40) for role in ("customer", "agent")]
    dialogues = write_lines(tmp_path / "chats.csv", "dialogue,role,text", *rows)
    settings = {"corpus.valid_share": 0, "corpus.test_share": 0}
    build_tables(tmp_path, settings | {"corpus.mask": False}, gated=True, dialogues=dialogues)
    edit_lines(dialogues, lambda lines: lines[:-20])
    with pytest.raises(EmpathflowError, match=r"drift: 0\.25, ") as error:
        build_tables(tmp_path, settings, gated=True, dialogues=dialogues)
    assert "155501044" not in str(error.value)
    write_lines(dialogues, "dialogue,role,text", *rows, "new,customer,hello")
    assert build_tables(tmp_path, settings, gated=True, dialogues=dialogues).number == 2


@pytest.mark.parametrize("id_prefix", ["chat", "+155501044"])
def test_drift_does_not_count_text_that_is_newly_masked_as_the_corpus_grows(tmp_path, id_prefix):
    rows = [f"{id_prefix}{n:02},{role},mail a{n}@example.org" for n in range(40) for role in ("customer", "agent")]
    dialogues = write_lines(tmp_path / "chats.csv", "dialogue,role,text", *rows)
    settings = {"corpus.valid_share": 0, "corpus.test_share": 0}
    build_tables(tmp_path, settings | {"corpus.mask": False}, gated=True, dialogues=dialogues)
    write_lines(dialogues, "dialogue,role,text", *rows, "new,customer,hello")
    assert build_tables(tmp_path, settings, gated=True, dialogues=dialogues).number == 2


def test_drift_is_checked_when_another_source_has_a_new_path(tmp_path, published_sources):
    relabel_dialogues(published_sources)
    published_sources["vad"] = shutil.move(published_sources["vad"], tmp_path / "moved.txt")
    with pytest.raises(EmpathflowError, match="source='dialogues'"):
        build_tables(tmp_path, gated=True, **published_sources)


def test_new_or_stricter_gate_checks_up_to_date_tables(tmp_path, published_sources):
    with pytest.raises(EmpathflowError, match="label_balance"):
        build_tables(
            tmp_path, {"checks.label_balance": {"level": "error", "threshold": 2}}, gated=True, **published_sources
        )
    write_check(tmp_path, "mine.sql", "from lexicon")
    with pytest.raises(EmpathflowError, match="mine: 285"):
        build_tables(tmp_path, gated=True, **published_sources)


def test_drift_ignores_added_dialogues(tmp_path, published_sources):
    added_lines = [f"new{index},{turn},sad,x,1,Quite other words {index},," for index in range(400) for turn in (1, 2)]
    edit_lines(published_sources["dialogues"] / "train.csv", lambda lines: lines + added_lines)
    version = build_tables(tmp_path, {"checks.drift.threshold": 0}, gated=True, **published_sources)
    assert version.tables["utterances"]["rows"] == 648 + 800


def test_custom_gate_compares_its_row_count_with_its_threshold(tmp_path, sources):
    write_check(tmp_path, "No Storms.SQL", "\ufeff-- mine\r\nselect concept from concepts where word = 'storm';\r\n")
    with pytest.raises(EmpathflowError, match=r"No Storms: 5, .*\n +concept='dangerous'"):
        build_tables(tmp_path, gated=True, **sources)
    assert build_tables(tmp_path, {"checks.No Storms.threshold": 5}, gated=True, **sources).number == 1


@pytest.mark.parametrize("sql", ["select nothing from samples", "drop view samples", "", "select 'a'::int"])
def test_custom_gate_with_invalid_sql_is_an_error(tmp_path, published_sources, sql):
    write_check(tmp_path, "broken.sql", sql)
    result = get_check_result(tmp_path, "broken")
    assert (result.status, result.figure) == ("error", None)
    assert result.examples[0].startswith("broken.sql: ")


def test_find_gates_rejects_settings_for_an_unknown_gate(tmp_path, sources):
    with pytest.raises(EmpathflowError, match="Did you mean 'leakage'"):
        build_tables(tmp_path, {"checks.leekage.level": "off"}, gated=True, **sources)


def test_check_detects_a_changed_byte(tmp_path, published_sources):
    path = open_current_snapshot(tmp_path).get_path("lexicon")
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp", b"parquet-CPP"))
    assert get_check_result(tmp_path, "lexicon.file_is_as_published").status == "error"
    assert build_tables(tmp_path, **published_sources).tables["lexicon"]["reason"] == "its file was missing or altered"


def test_check_reports_only_the_damaged_file(tmp_path, published_sources):
    open_current_snapshot(tmp_path).get_path("vectors").write_bytes(b"noise")
    failed_names = {result.name for result in Workspace(tmp_path).check() if result.status == "error"}
    assert failed_names == {"vectors.file_is_as_published", "vectors.rules", "concepts.rules"}


def test_check_appends_results_to_a_queryable_history(tmp_path, published_sources):
    workspace = Workspace(tmp_path)
    write_check(tmp_path, "mine.sql", "from lexicon limit 0")
    workspace.check()
    write_check(tmp_path, "mine.sql", "from lexicon limit 2")
    workspace.check()
    history = workspace.query(
        "select version, status, figure from check_results where name = 'mine' order by checked_at"
    )
    assert history.rows() == [(1, "pass", 0), (1, "error", 2)]
