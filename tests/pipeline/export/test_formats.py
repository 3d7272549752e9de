"""The contents of each directory format, as read by the library that it targets."""

import json

import polars as pl
import pytest
import torch
from safetensors.torch import load_file

from empathflow import Workspace
from tests.support.exports import copy_snapshot_to_workspace, extract_docs_example, read_json_lines

TURNS = [  # a custom corpus: dialogue, split, role, the dialogue's label, the turn's, text
    ("a", "train", "listener", None, None, "你好"),
    ("a", "train", "speaker", None, "怕", "storm 暴风雨"),
    ("a", "train", "speaker", None, None, "dogs storm"),
    ("a", "train", "listener", None, None, 'mail "<email>"'),
    ("a", "train", "speaker", None, None, "bye"),
    ("b", "train", "speaker", "sad", None, "oh"),
    ("b", "train", "listener", "sad", None, "dog"),
    ("c", "test", "speaker", None, None, "anyone"),
]
CONCEPTS = [("storm", "rain", 2.0), ("storm", "fear", 1.0), ("dog", "fear", 2.5), ("dog", "pet", 2.0)]


def create_custom_turns(_):
    columns = ["dialogue_id", "split", "role", "emotion", "turn_emotion", "text"]
    return pl.DataFrame(TURNS, columns, orient="row").with_columns(
        turn=pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("dialogue_id"),
        tokens=pl.col("text").str.split(" "),
        situation=pl.lit(None, pl.String),
    )


def drop_labels_and_validation(rows):
    return rows.filter(pl.col("split") != "valid").with_columns(emotion=pl.lit(None, pl.String))


@pytest.fixture(scope="module")
def workspace(sample_snapshot):
    return Workspace(sample_snapshot.directory.parents[1])


@pytest.fixture(scope="module")
def custom_workspace(sample_snapshot, tmp_path_factory):
    return copy_snapshot_to_workspace(
        sample_snapshot,
        tmp_path_factory.mktemp("custom"),
        {"dialogues": "/home/ann/secret.xlsx", "conceptnet": "official", "vad": "none", "vectors": "train"},
        utterances=create_custom_turns,
        concepts=lambda _: pl.DataFrame(CONCEPTS, ["word", "concept", "score"], orient="row"),
        samples=drop_labels_and_validation,
        graphs=drop_labels_and_validation,
    )


@pytest.fixture(scope="module")
def load_dataset(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub")))
        import datasets

        yield datasets.load_dataset


def test_datasets_loads_each_split_as_the_docs_show(workspace, load_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("empathflow.pipeline.storage.shards.SHARD_TOKEN_COUNT", 2000)
    assert workspace.export("dataset").rows == {"train": 260, "valid": 32, "test": 32}
    workspace.export("chat", "chat")
    exec(extract_docs_example("export.md", "load_dataset"), namespace := {})

    concepts = "[node for node, position in nodes if node_kinds[position] = 'concept']"
    expected = workspace.query(
        f"select graphs.* exclude (split, intensities), turn, history, response, {concepts} as concepts"
        " from graphs join samples using (sample_id) where graphs.split = 'train'"
    )
    assert {row["sample_id"]: row for row in namespace["samples"]} == {
        row["sample_id"]: row for row in expected.to_dicts()
    }
    assert (
        list(namespace["turns"]["text"]) == workspace.query("from utterances where split = 'valid'")["text"].to_list()
    )
    assert len(namespace["chats"]) == workspace.query("from utterances where split = 'train' and turn = 2").height

    first_turn_concepts = {row["dialogue_id"]: row["concepts"] for row in expected.filter(turn=2).to_dicts()}
    turns = load_dataset("dataset", "utterances", split="train")
    assert {row["dialogue_id"]: row["concepts"] for row in turns if row["turn"] == 1} == first_turn_concepts
    assert any(first_turn_concepts.values())


def test_datasets_loads_a_corpus_without_labels_or_validation(custom_workspace, load_dataset, tmp_path):
    custom_workspace.export(tmp_path / "dataset")
    custom_workspace.export(tmp_path / "chat", "chat")
    samples, chats = (load_dataset(str(tmp_path / name)) for name in ("dataset", "chat"))
    assert (samples.num_rows, set(samples["test"]["emotion"])) == ({"train": 260, "test": 32}, {None})
    assert list(chats) == ["train"]
    assert chats["train"].to_list() == read_json_lines(tmp_path / "chat" / "train.jsonl")


def test_datasets_cache_is_invalidated_by_a_replaced_export(sample_snapshot, load_dataset, tmp_path):
    for text in ("old", "new"):
        turns = create_custom_turns(None).with_columns(text=pl.lit(text))
        workspace = copy_snapshot_to_workspace(
            sample_snapshot, tmp_path / text, utterances=lambda _, turns=turns: turns
        )
        workspace.export(tmp_path / "replaced", "chat", overwrite=True)
        assert load_dataset(str(tmp_path / "replaced"), split="train")[0]["messages"][1]["content"] == text


def test_chat_starts_with_the_user_alternates_and_ends_with_the_assistant(custom_workspace, tmp_path):
    result = custom_workspace.export(tmp_path, "chat")
    first, second = read_json_lines(tmp_path / "train.jsonl")
    assert first["messages"] == [
        {"role": "user", "content": "storm 暴风雨\ndogs storm"},
        {"role": "assistant", "content": 'mail "<email>"'},
    ]
    assert [tuple(turn.values()) for turn in first["turns"] + second["turns"]] == [
        (2, 0, ["rain", "fear"], "怕", "turn"),
        (3, 0, ["fear", "pet", "rain"], None, None),  # `dogs` gets its lemma's concepts; ties are alphabetical
        (4, 1, [], None, None),
        (1, 0, [], "sad", "dialogue"),
        (2, 1, ["fear", "pet"], None, None),
    ]
    assert (result.rows, list(result.counts.values())) == ({"train": 2, "valid": 0, "test": 0}, [1, 1, 1, 1])


def test_inline_chat_annotates_only_user_messages(custom_workspace, tmp_path):
    custom_workspace.export(tmp_path, "chat", inline=True)
    assert [
        message["content"] for chat in read_json_lines(tmp_path / "train.jsonl") for message in chat["messages"]
    ] == [
        "storm 暴风雨\n[emotion: 怕; concepts: rain, fear]\ndogs storm\n[concepts: fear, pet, rain]",
        'mail "<email>"',
        "oh\n[emotion: sad]",
        "dog",
    ]


@pytest.mark.parametrize(("split", "file_name"), [("valid", "validation.jsonl"), ("test", "test.jsonl")])
def test_inline_chat_has_no_emotion_in_evaluation_prompts(sample_snapshot, tmp_path, split, file_name):
    workspace = copy_snapshot_to_workspace(
        sample_snapshot,
        tmp_path,
        utterances=lambda _: create_custom_turns(None).with_columns(split=pl.lit(split)),
        concepts=lambda _: pl.DataFrame(CONCEPTS, ["word", "concept", "score"], orient="row"),
    )
    chats = read_json_lines(workspace.export(tmp_path / "chat", "chat", inline=True).path / file_name)
    assert [chat["messages"][0]["content"] for chat in chats] == [
        "storm 暴风雨\n[concepts: rain, fear]\ndogs storm\n[concepts: fear, pet, rain]",
        "oh",
    ]
    assert [chat["turns"][0]["emotion"] for chat in chats] == ["怕", "sad"]


def test_chat_fills_missing_emotions_with_model_labels_and_records_their_origin(sample_snapshot, tmp_path, monkeypatch):
    monkeypatch.setattr("empathflow.pipeline.storage.shards.SHARD_TOKEN_COUNT", 2)
    labels = pl.DataFrame({"emotion": list("stuvwxyz"), "origin": "model-labelled by cnn"})
    workspace = copy_snapshot_to_workspace(
        sample_snapshot, tmp_path, utterances=create_custom_turns, labels=lambda _: labels, concepts=pl.DataFrame.clear
    )
    output_directory = workspace.export(tmp_path / "chat", "chat").path
    turns = read_json_lines(output_directory / "train.jsonl")[1]["turns"]
    assert [tuple(turn.values())[2:] for turn in turns] == [([], "sad", "dialogue"), ([], "y", "model-labelled by cnn")]
    assert "classifier's prediction" in (output_directory / "README.md").read_text()


def test_data_card_states_only_the_known_terms_of_each_source(custom_workspace, tmp_path, caplog):
    card = (custom_workspace.export(tmp_path).path / "README.md").read_text()
    rows = {line.split("`")[1]: line for line in card.splitlines() if line.startswith("| `")}
    assert "Licence unknown" in rows["dialogues"]
    assert all(phrase in rows["conceptnet"] for phrase in ("official download", "CC BY-SA 4.0", "Speer"))
    assert ("Not used" in rows["vad"], "Trained on" in rows["vectors"]) == (True, True)
    assert not any(phrase in card + caplog.text for phrase in ("secret", "NRC", "GloVe", "classifier"))


@pytest.mark.parametrize("export_format", ["datasets", "safetensors"])
@pytest.mark.parametrize("intensities", [True, False, None])
def test_export_includes_intensities_only_on_request_and_with_a_warning(
    workspace, tmp_path, caplog, export_format, intensities
):
    workspace.export(tmp_path, export_format, intensities=intensities)
    file = next(tmp_path.glob("samples/test.parquet" if export_format == "datasets" else "test/*.safetensors"))
    fields = pl.read_parquet_schema(file) if export_format == "datasets" else load_file(file)
    card = (tmp_path / "README.md").read_text()
    expected = intensities is True
    assert ("intensities" in fields) == expected
    assert ("do not share" in card) == expected
    assert ("do not share" in caplog.text) == expected


def test_tensors_contain_every_graph_once(sample_snapshot, tmp_path, monkeypatch):
    monkeypatch.setattr("empathflow.pipeline.export.tensors.WINDOW_BYTES", 1)
    workspace = copy_snapshot_to_workspace(sample_snapshot, tmp_path, graphs=lambda rows: rows)
    output_directory = workspace.export(tmp_path / "tensors", "safetensors", intensities=True).path
    names = json.loads((output_directory / "names.json").read_text())
    sample_ids = read_json_lines(output_directory / "train" / "sample_ids.jsonl")
    assert names["emotions"] == workspace.dataloader("train").dataset.emotions
    assert names["vocabulary"] == workspace.query("select token from vocabulary order by id")["token"].to_list()
    graphs = {row["sample_id"]: row for row in workspace.query("from graphs where split = 'train'").to_dicts()}
    for tensors in map(load_file, output_directory.glob("train/*.safetensors")):
        for batch_index, row in enumerate(tensors["rows"]):
            graph = graphs.pop(sample_ids[row])
            graph["node_mask"], graph["edge_mask"] = ([True] * len(graph[name]) for name in ("nodes", "edge_kinds"))
            graph["response_ids"].append(3)
            assert names["emotions"][tensors["emotions"][batch_index]] == graph["emotion"]
            for name in tensors.keys() - {"rows", "emotions"}:
                assert tensors[name][batch_index].tolist() == graph[name] + [0] * (
                    tensors[name].shape[1] - len(graph[name])
                )
    assert not graphs

    monkeypatch.chdir(tmp_path)
    exec(extract_docs_example("export.md", "load_file"), namespace := {})
    row = namespace["batch"]["rows"][0]
    node_count = int(namespace["batch"]["node_mask"][0].sum())
    (expected,) = next(filter(len, (batch.adjacency[batch.rows == row] for batch in workspace.dataloader("train"))))
    assert namespace["adjacency"][0, :node_count, :node_count].equal(expected[:node_count, :node_count])


def test_tensors_do_not_pad_other_graphs_to_one_large_graph(sample_snapshot, workspace, tmp_path):
    def prepend_large_graph(rows):
        list_columns = pl.col("node_ids", "positions", "states", "intensities", "edge_sources", "edge_targets")
        return pl.concat([rows.head(1).with_columns(list_columns.list.first().repeat_by(5000)), rows])

    large_workspace = copy_snapshot_to_workspace(sample_snapshot, tmp_path / "workspace", graphs=prepend_large_graph)
    baseline_bytes, large_bytes = (
        sum(file.stat().st_size for file in source.export(tmp_path / name, "safetensors").path.rglob("*.safetensors"))
        for name, source in (("usual", workspace), ("large", large_workspace))
    )
    assert large_bytes < 1.5 * (baseline_bytes + 5000 * 38)  # 29 bytes per node and 9 per edge


def test_tensors_support_a_corpus_without_labels_or_validation(custom_workspace, tmp_path):
    assert custom_workspace.export(tmp_path, "safetensors").rows == {"train": 260, "valid": 0, "test": 32}
    assert set(load_file(tmp_path / "test" / "00000.safetensors")["emotions"].tolist()) == {-100}
    assert not (tmp_path / "validation").exists()


def test_docs_example_model_learns_from_the_dataloader(workspace, tmp_path, monkeypatch):
    (tmp_path / "workspace").symlink_to(workspace.path)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(code := extract_docs_example("python.md", "nn.Module"), namespace := {})
    assert len([line for line in code.splitlines() if line]) <= 30
    assert namespace["accuracy"] > 3 / len(namespace["train"].dataset.emotions)
