"""Other languages, and sources that need no file. The Chinese lines and ratings are model-written."""

import json
import sys
from types import SimpleNamespace

import polars as pl
import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.pipeline.build.derivation import derive_tables
from empathflow.pipeline.build.plan import plan_build
from empathflow.pipeline.graphs.histories import tokenize_texts
from empathflow.pipeline.report.page import list_report_tables, write_report
from empathflow.pipeline.storage.versions import open_current_snapshot
from empathflow.pipeline.text.languages import get_lemma, validate_language
from empathflow.pipeline.text.tokenizer import detokenize_text
from tests.support.builds import build_tables, copy_sample, load_sample_config

EDGES = [
    ("zh/考试", "Causes", "zh/紧张", 10),
    ("zh/学校", "RelatedTo", "zh/考试", 5.5),
    ("zh/考试", "RelatedTo", "zh/我们", 10),
    ("zh/考试", "RelatedTo", "en/exam", 10),
    ("en/exam", "Causes", "en/stress", 10),
]
FILELESS_SOURCES = {"conceptnet": "none", "vad": "none", "vectors": "train"}


@pytest.mark.parametrize(
    ("language", "text", "tokens"),
    [
        ("zh", "明天考试\uff0c我很紧张\uff01", "明天 考试 , 我 很 紧张 !"),
        ("zh", "我买了3.5个usb hub。", "我 买 了 3.5 个 usb hub 。"),
        ("fr", "J'ai peur de l'orage, c'est vrai.", "j' ai peur de l' orage , c' est vrai ."),
        ("it", "Amo i gatti.", "amo i gatti ."),
        ("de", "Wie geht's?", "wie geht's ?"),
    ],
)
def test_detokenize_inverts_tokenize_in_each_language(language, text, tokens):
    assert tokenize_texts([text], language) == [tokens.split()]
    assert detokenize_text(tokens.split(), language) == text


def test_get_lemma_uses_the_dictionary_of_the_language():
    assert [get_lemma("chats", "fr"), get_lemma("hunde", "de"), get_lemma("考试", "zh")] == ["chat", "hund", "考试"]


def test_validate_language_raises_with_a_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    for language, message in (("zh", r"empathflow\[chinese\]"), ("ja", "no spaces"), ("eng", "Did you mean 'en'")):
        with pytest.raises(EmpathflowError, match=message):
            validate_language(language)


def test_build_links_chinese_words_to_chinese_concepts(tmp_path):
    turns = [("user", "明天考试\uff0c我们很害怕"), ("assistant", "不要紧张")]
    texts = {
        "dialogues": "\n".join(["dialogue_id,role,text", *(f"1,{role},{text}" for role, text in turns)]),
        "conceptnet": "\n".join(
            f"/a\t/r/{relation}\t/c/{head}\t/c/{tail}\t{json.dumps({'weight': weight})}"
            for head, relation, tail, weight in EDGES
        ),
        "vad": "紧张\t0.5\t1\t0.5\n平静\t0.5\t0\t0.5\n学校\t0.5\t0.25\t0.5",
        "vectors": "考试 1 0\n紧张 3 4\n学校 4 3\n我们 1 0\nexam 1 0",
    }
    sources = {name: tmp_path / f"{name}.csv" for name in texts}
    for name, text in texts.items():
        sources[name].write_text(f"{text}\n", encoding="utf-8")
    with pytest.raises(EmpathflowError, match=r"look Chinese.*\n.*corpus\.language=zh"):
        build_tables(tmp_path / "english", **sources)
    build_tables(tmp_path / "chinese", {"corpus.language": "zh"}, **sources)
    workspace = Workspace(tmp_path / "chinese")
    ranked_concepts = workspace.query("select concept, score from concepts where word = '考试' order by rank").rows()
    assert ranked_concepts == [("紧张", pytest.approx(1 + 0.6 + 1)), ("学校", pytest.approx(0.25 + 0.8 + 0.5))]
    assert workspace.query("select nodes[-2:] from graphs").item().to_list() == ["紧张", "学校"]
    assert workspace.query("select is_content_word('我们'), is_content_word('the')").row(0) == (False, True)


def test_build_and_report_need_only_the_dialogues(tmp_path, caplog):
    pytest.importorskip("gensim")
    dialogues = copy_sample(tmp_path / "sample")["dialogues"]
    with (dialogues / "test.csv").open("a") as file:
        file.write("new,1,sad,x,1,xyzzy xyzzy,,\nnew,2,sad,x,2,xyzzy,,\n")
    version = build_tables(tmp_path, gated=True, dialogues=dialogues, **FILELESS_SOURCES)
    assert "lexicon_coverage" not in caplog.text
    assert [version.tables[name]["rows"] for name in ("edges", "lexicon", "concepts")] == [0, 0, 0]
    workspace = Workspace(tmp_path)
    assert workspace.query("select distinct unnest(intensities) from graphs").rows() == [(0.5,)]
    training_tokens = workspace.query(
        "select distinct unnest(tokens) from utterances where split = 'train'"
    ).to_series()
    vectors = workspace.table("vectors").collect()
    assert set(vectors["word"]) == set(training_tokens)
    assert vectors["vector"].list.len().unique().to_list() == [100]
    rebuilt_version = build_tables(tmp_path / "again", dialogues=dialogues, **FILELESS_SOURCES)
    assert rebuilt_version.tables["vectors"]["digest"] == version.tables["vectors"]["digest"]

    prediction = pl.DataFrame({"emotion": ["sad"], "probability": 1.0})
    labeller = SimpleNamespace(name="sad", identity="", predict_emotions=lambda tokens: prediction[[0] * len(tokens)])
    derive_tables(tmp_path, list_report_tables(version), labeller=labeller, edos=None)
    assert write_report(tmp_path, open_current_snapshot(tmp_path)).path.exists()
    nodes = workspace.explain("I lost my dog").graph.nodes
    assert [(node.text, node.intensity) for node in nodes] == [
        (text, 0.5) for text in ["<cls>", "i", "lost", "my", "dog"]
    ]

    with (dialogues / "train.csv").open("a") as file:
        file.write("newer,1,sad,x,1,plugh,,\nnewer,2,sad,x,2,plugh,,\n")
    assert (
        "vectors"
        in plan_build(tmp_path, load_sample_config(tmp_path, dialogues=dialogues, **FILELESS_SOURCES)).stale_reasons
    )


def test_build_raises_if_a_required_source_is_none(tmp_path):
    with pytest.raises(EmpathflowError, match=r"sources\.vectors cannot be none.*--vectors train"):
        build_tables(tmp_path, vectors="none")


def test_build_assigns_every_cped_line_to_a_turn_in_its_split(real_data, tmp_path):
    files = {"corpus.train_files": "cped-test*", "corpus.test_files": "cped-valid*", "corpus.language": "zh"}
    version = build_tables(tmp_path, files, dialogues=real_data / "extra", conceptnet="none", vad="none")
    lines = {name: pl.read_csv(real_data / "extra" / f"cped-{name}.csv.gz") for name in ("test", "valid")}
    record = version.tables["utterances"]
    turns = pl.read_parquet(version.get_path("utterances"))
    assert record["rows"] + record["counts"]["rows merged into the turn before"] == sum(map(len, lines.values()))
    assert set(turns.filter(split="test")["dialogue_id"]) == set(lines["valid"]["Dialogue_ID"])
    assert set(turns["turn_emotion"]) == set(lines["test"]["Emotion"])
