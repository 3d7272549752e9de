import re
from collections import Counter
from itertools import combinations
from xml.etree import ElementTree

import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.graphs.explain import explain_history
from empathflow.pipeline.graphs.graph_view import DisplayGraph, Edge, Node, Turn
from empathflow.rendering.graph_svg import draw_graph, save_graph_svg
from tests.support.snapshots import publish_tiny_tables


def create_graph(tokens, concepts):
    """Return a one-turn graph in which every concept links to the last token."""
    nodes = [Node("<cls>", "cls", 0.3), *(Node(text, "token", 0.3) for text in tokens)]
    edges = [Edge(len(nodes) + index, len(tokens), "emotion") for index in range(len(concepts))]
    turns = [Turn("speaker", list(range(1, len(nodes))))]
    return DisplayGraph(nodes + [Node(text, "concept", 0.5) for text in concepts], edges, turns)


def find_by_class(svg, kind):
    return [element for element in svg if kind in element.get("class", "").split()]


def get_label(node):
    return " ".join(text.text for text in node.findall("{*}text"))


def get_bounds(node):
    x, y, width, height = (float(node.find("{*}rect").get(name)) for name in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def test_svg_has_every_node_and_edges_connect_their_nodes(tmp_path):
    graph = explain_history(publish_tiny_tables(tmp_path, per_dialogue=2), ["The storm", "fear slur", "storms"]).graph
    save_graph_svg(graph, tmp_path / "graph.svg")
    svg = ElementTree.parse(tmp_path / "graph.svg").getroot()
    nodes = find_by_class(svg, "node")
    tokens = ["the", "storm", "fear (1.00)", "[blocked]", "storms"]
    assert list(map(get_label, nodes)) == ["CLS", *tokens, "fear (1.00)", "dog (0.60)"]
    assert find_by_class(svg, "emotional") == [nodes[3]]
    assert [text.text for text in svg.findall("{*}text")] == ["speaker", "listener", "speaker"]

    def find_node_at(x, y):
        boxes = enumerate(map(get_bounds, nodes))
        return next(index for index, (left, top, right, bottom) in boxes if left <= x <= right and top <= y <= bottom)

    def find_endpoint_nodes(path_data):
        points = []
        x = y = 0
        for command, arguments in re.findall(r"([MCHVh])([^MCHVh]+)", path_data):
            *before, last = map(float, arguments.split())
            x, y = {"H": (last, y), "V": (x, last), "h": (x + last, y)}.get(command) or (before[-1], last)
            points.append((x, y))
        return find_node_at(*points[0]), find_node_at(*points[-1])

    drawn_edges = Counter(
        (*find_endpoint_nodes(edge.get("d")), edge.get("class").split()[1]) for edge in find_by_class(svg, "edge")
    )
    assert drawn_edges == Counter((edge.source, edge.target, edge.kind) for edge in graph.edges)
    assert drawn_edges.total() == 4 + 4 + 12


def test_layout_wraps_long_history_without_overlap_or_overflow():
    graph = create_graph(["w" * (1 + index % 40) for index in range(150)], ["c" * size for size in range(1, 30)])
    svg = ElementTree.fromstring(draw_graph(graph))
    boxes = [get_bounds(node) for node in find_by_class(svg, "node")]
    width = int(svg.get("width"))
    height = int(svg.get("height"))
    assert len(boxes) == 180
    assert width < 1200
    assert all(0 < left < right < width and 0 < top < bottom < height for left, top, right, bottom in boxes)
    assert all(a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1] for a, b in combinations(boxes, 2))


def test_svg_escapes_markup_and_control_characters():
    svg = ElementTree.fromstring(draw_graph(create_graph(["<script>a</script>", "&amp;", "\uffff"], ["\x1b[2J\x00"])))
    assert list(map(get_label, find_by_class(svg, "node")))[1:] == [
        "<script>a</script>",
        "&amp;",
        "\ufffd",
        r"\x1b[2J\x00 (0.50)",
    ]


@pytest.mark.parametrize(("name", "cause"), [("missing/graph.svg", "No such file"), (".", "Is a directory")])
def test_save_graph_svg_reports_unwritable_path(tmp_path, name, cause):
    with pytest.raises(EmpathflowError, match=f"(?s)Cannot write the SVG to .*{cause}.*Choose a file"):
        save_graph_svg(create_graph(["storm"], []), tmp_path / name)
