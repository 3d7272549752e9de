import shutil

import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.pipeline.storage.versions import TableSnapshot


@pytest.fixture(scope="module")
def workspace(sample_snapshot, tmp_path_factory):
    """A copy of the sample, whose path has special characters for SQL, globs and Hive partitioning."""
    directory = tmp_path_factory.mktemp("query") / "it's [a] split=x *"
    return Workspace(shutil.copytree(sample_snapshot.directory.parents[1], directory))


def test_query_and_table_return_the_same_rows(workspace):
    assert {"edges", "graphs"} < {table["table"] for table in workspace.tables()}
    for table in workspace.tables():
        rows = workspace.query(f"from {table['table']}")
        assert rows.height == table["rows"]
        assert rows.rows() == workspace.table(table["table"]).collect().rows()


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("select count(*) from samples; -- all", [(324,)]),
        ("select 'é;é', 1 as a, 2 as a, interval 1 month; -- ;", [("é;é", 1, 2, "1 month")]),
        ("pivot (select split from samples) on split using count(*);", [(32, 260, 32)]),
        ("select timestamp '2020-01-03' - timestamp '2020-01-01', 1", [("2 days", 1)]),
        ("select column_name from (describe lexicon) limit 1", [("word",)]),
    ],
)
def test_query_runs_read_only_statements(workspace, sql, rows):
    assert workspace.query(sql).rows() == rows


@pytest.mark.parametrize(
    "sql",
    [
        "copy (select 1) to '{table}'",
        "copy (pivot (select split from samples) on split using count(*)) to '{table}' (use_tmp_file false)",
        "explain analyze copy (select 1) to '{table}'",
        "select 1; copy (select 1) to '{table}'",
        "drop view lexicon",
        "from read_text('{other}')",
        "",
    ],
)
def test_query_cannot_write_or_read_other_files(workspace, tmp_path, sql):
    (other := tmp_path / "notes.txt").write_text("private")
    table = workspace.tables()[0]["path"]
    with pytest.raises(EmpathflowError, match=r"only reads|Permission Error|syntax error"):
        workspace.query(sql.format(table=table.replace("'", "''"), other=other))
    assert workspace.query("select count(*) from edges").item() == 343


def test_query_error_lists_the_known_tables(workspace):
    with pytest.raises(EmpathflowError, match="The tables are: edges, utterances"):
        workspace.query("from concept")


@pytest.mark.parametrize(
    ("sql", "expected_tables"),
    [
        ("select 1 as edges, 'samples' as words -- from graphs", set()),
        ('from "Lexicon" join main.concepts using (word)', {"lexicon", "concepts"}),
        ("select (select count(*) from edges) from lexicon as samples", {"edges", "lexicon"}),
        ("with edges as (from lexicon), moves as (from edges) from moves", {"lexicon"}),
        ("with edges as (from edges) from edges", {"edges"}),
        ("with edges as (select 1) from main.edges", {"edges"}),
        ("from (with edges as (select 1) from edges), edges", {"edges"}),
        ("unpivot lexicon on valence, arousal", {"lexicon"}),
        ("pivot (select split, 1 as moves from samples) on split", {"samples"}),
        ("from query_table('edges')", {"edges"}),
        ("from query('select *\nfrom\nedges')", {"edges"}),
        ("from histogram(samples, turn)", {"samples"}),
        ("describe lexicon", {"lexicon"}),
        ("show lexicon", {"lexicon"}),
        ("summarize lexicon", {"lexicon"}),
        ("show tables", set()),
        pytest.param("select " + " + ".join(["1"] * 400) + " from edges", {"edges"}, id="deep_tree"),
    ],
)
def test_query_verifies_only_the_tables_that_it_reads(workspace, monkeypatch, sql, expected_tables):
    verified_tables = set()
    get_path = TableSnapshot.get_path
    monkeypatch.setattr(
        TableSnapshot, "get_path", lambda version, name: verified_tables.add(name) or get_path(version, name)
    )
    assert workspace.query(sql).height > 0
    assert verified_tables == expected_tables


@pytest.mark.parametrize(
    "sql",
    [
        "select name from (show tables)",
        "select name from (show all tables)",
        "select name from (describe)",
        "select table_name from information_schema.columns",
        "select table_name from duckdb_columns()",
    ],
)
def test_catalog_query_lists_every_table(workspace, sql):
    expected_names = {table["table"] for table in workspace.tables()} | {"tallies", "check_results", "ratings"}
    assert set(workspace.query(sql).to_series()) >= expected_names


def test_query_cannot_read_an_unverified_table(workspace):
    with pytest.raises(EmpathflowError, match="Permission Error"):
        workspace.query("from query_table('lexi' || 'con'), (show tables)")


def test_damaged_table_fails_only_the_queries_that_read_it(workspace, tmp_path):
    damaged = Workspace(shutil.copytree(workspace.path, tmp_path / "damaged"))
    next(damaged.path.glob("tables/*/lexicon.parquet")).write_bytes(b"damaged")
    assert damaged.query("select count(*) from edges").item() == 343
    with pytest.raises(EmpathflowError, match=r"lexicon\.parquet is missing or was changed"):
        damaged.query("from lexicon")


def test_query_derives_a_table_for_a_pivot(workspace, tmp_path):
    copy = Workspace(shutil.copytree(workspace.path, tmp_path / "copy"))
    rows = copy.query("pivot (select part, samples as labels from lengths) on part using sum(labels)")
    assert rows.to_dicts() == [{"history": 324, "response": 324}]
