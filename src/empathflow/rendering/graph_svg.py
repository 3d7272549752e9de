"""A context graph as SVG, in the style of MK-EDG's Figure 1.

The SVG has no script, style sheet or external reference, so a web page can embed it inline.
"""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.graphs.graph_view import DisplayGraph, Edge, Node
from empathflow.rendering.graph_layout import (
    CHARACTER_WIDTH,
    FONT_SIZE,
    MARGIN,
    NodeBox,
    compute_graph_layout,
    is_emotional,
)

TEXT_COLOR = "#1f2933"
LIGHT_GRAY = "#b4bcc6"
RED = "#b3261e"
BLUE = "#1558b0"
EDGE_COLORS = {"sequence": TEXT_COLOR, "emotion": BLUE, "globality": LIGHT_GRAY}
NODE_COLORS = {  # text, fill, outline
    "cls": (TEXT_COLOR, "#e4e8ed", TEXT_COLOR),
    "token": (TEXT_COLOR, "#ffffff", "#7b8794"),
    "emotional": (RED, "#fdecea", RED),
    "concept": (BLUE, "#e8f0fe", BLUE),
}
LEGEND_WIDTH = 640
LEGEND_HEIGHT = 40
EDGE_STUB_LENGTH = 14


def save_graph_svg(graph: DisplayGraph, path: Path) -> None:
    try:
        path.write_text(draw_graph(graph), encoding="utf-8")
    except OSError as error:
        raise EmpathflowError(
            f"Cannot write the SVG to {path}: {error.strerror}.\nChoose a file in an existing, writable directory."
        ) from error


def draw_graph(graph: DisplayGraph) -> str:
    """Return `graph` as SVG. Each node is a `g.node` and each edge a `path.edge`, with its kind as a second class."""
    boxes = compute_graph_layout(graph)
    width = round(max(LEGEND_WIDTH, *(box.right + EDGE_STUB_LENGTH + MARGIN for box in boxes)))
    height = round(max(box.bottom for box in boxes) + LEGEND_HEIGHT + MARGIN)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", role="img")
    _set_attributes(svg, width=width, height=height, font_size=FONT_SIZE)
    _set_attributes(svg, font_family="Menlo, Consolas, 'DejaVu Sans Mono', 'Liberation Mono', monospace")
    _add_element(svg, "title", f"A context graph of {len(graph.nodes)} nodes and {len(graph.edges)} edges")
    _add_element(svg, "rect", width=width, height=height, fill="#ffffff")
    definitions = _add_element(svg, "defs")
    for kind, color in EDGE_COLORS.items():
        marker = _add_element(definitions, "marker", id=f"arrow-{kind}", orient="auto", markerUnits="userSpaceOnUse")
        _set_attributes(marker, markerWidth=7, markerHeight=7, refX=7, refY=3.5)
        _add_element(marker, "path", d="M0 0L7 3.5L0 7z", fill=color)
    for turn in graph.turns:
        _add_element(svg, "text", turn.role, x=MARGIN, y=boxes[turn.nodes[0]].y + 4, font_size=12, fill=TEXT_COLOR)
    for node, box in zip(graph.nodes, boxes, strict=True):
        _draw_node(svg, node, box)
    for edge in sorted(graph.edges, key=lambda edge: edge.kind != "globality"):
        arrow = _draw_arrow(svg, edge.kind, _compute_edge_path(edge, boxes))
        arrow.set("class", f"edge {edge.kind}")
        if edge.kind == "emotion" and boxes[edge.target].y > boxes[edge.source].y:
            # This edge crosses other rows. It is translucent and on top: behind a box, it would seem to start there.
            _set_attributes(arrow, stroke_opacity=0.4)
    _draw_legend(svg, height - MARGIN)
    # XML cannot represent U+FFFE or U+FFFF, even as character references.
    return re.sub("[\ufffe\uffff]", "\ufffd", tostring(svg, encoding="unicode"))


def _compute_edge_path(edge: Edge, boxes: list[NodeBox]) -> str:
    source = boxes[edge.source]
    target = boxes[edge.target]
    if edge.kind == "sequence":
        if source.y == target.y:
            return f"M{source.right:g} {source.y:g}H{target.left:g}"
        source_stub = f"M{source.right:g} {source.y:g}h{EDGE_STUB_LENGTH}"
        target_stub = f"M{target.left - EDGE_STUB_LENGTH:g} {target.y:g}h{EDGE_STUB_LENGTH}"
        return source_stub + target_stub
    if edge.kind == "emotion":
        return _compute_emotion_edge_path(source, target)
    # Edges to and from CLS share one vertical line, and one horizontal line per row, so as not to hide other edges.
    if edge.target == 0:
        start_y = source.top if source.connector_y < source.y else source.bottom
        return f"M{source.x:g} {start_y:g}V{source.connector_y:g}H{target.x:g}V{target.bottom:g}"
    return f"M{source.x:g} {source.bottom:g}V{target.connector_y:g}H{target.x:g}V{target.top:g}"


def _compute_emotion_edge_path(concept: NodeBox, token: NodeBox) -> str:
    """Return the path data of a curve from `concept` to `token`, offset along the token to separate arrowheads."""
    max_offset = token.width / 2 - 4
    x = token.x + max(-max_offset, min(max_offset, (concept.x - token.x) / 10))
    if token.y < concept.y:
        start_y = concept.top
        end_y = token.bottom
        control_offset = -16
    else:
        start_y = concept.bottom
        end_y = token.top
        control_offset = 30
    control_points = (
        f"{concept.x:g} {start_y + control_offset:g} {x + (concept.x - x) / 8:g} {end_y - control_offset:g}"
    )
    return f"M{concept.x:g} {start_y:g}C{control_points} {x:g} {end_y:g}"


def _draw_node(svg: Element, node: Node, box: NodeBox) -> None:
    style = "emotional" if is_emotional(node) else node.kind
    text_color, fill, outline = NODE_COLORS[style]
    group = _add_element(svg, "g", text_anchor="middle", fill=text_color)
    group.set("class", f"node {node.kind} emotional" if is_emotional(node) else f"node {node.kind}")
    _add_element(group, "title", box.description)
    rectangle = _add_element(
        group, "rect", x=box.left, y=box.top, width=box.width, height=box.height, fill=fill, stroke=outline
    )
    _set_attributes(rectangle, rx=12 if node.kind == "concept" else 4)
    for index, line in enumerate(box.lines):
        _add_element(group, "text", line, x=box.x, y=box.top + 17 + 15 * index, font_size=12 if index else FONT_SIZE)


def _draw_legend(svg: Element, y: float) -> None:
    legend = _add_element(svg, "g", font_size=12, fill=TEXT_COLOR)
    x = float(MARGIN)
    for kind in EDGE_COLORS:
        _draw_arrow(legend, kind, f"M{x:g} {y - 4:g}h24")
        _add_element(legend, "text", kind, x=x + 30, y=y)
        x += 38 + len(kind) * CHARACTER_WIDTH
    _add_element(legend, "text", "emotional word", x=x, y=y, fill=RED)
    _add_element(legend, "text", "concept", x=x + 116, y=y, fill=BLUE)
    _add_element(legend, "text", "(intensity)", x=x + 182, y=y)


def _draw_arrow(parent: Element, kind: str, path_data: str) -> Element:
    return _add_element(
        parent, "path", d=path_data, fill="none", stroke=EDGE_COLORS[kind], marker_end=f"url(#arrow-{kind})"
    )


def _add_element(parent: Element, tag: str, text: str | None = None, **attributes: str | float) -> Element:
    element = SubElement(parent, tag)
    element.text = text
    _set_attributes(element, **attributes)
    return element


def _set_attributes(element: Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:g}")
