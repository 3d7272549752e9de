"""Node coordinates for a context graph: tokens in rows by turn, and each concept below its first token's row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from empathflow.pipeline.graphs.graph_view import DisplayGraph, Node
from empathflow.rendering.formats import escape_control_characters

EMOTIONAL_INTENSITY_THRESHOLD = 0.6
"""The minimum intensity of a highlighted word. It affects only the drawing: the method has no such threshold."""
FONT_SIZE = 14
CHARACTER_WIDTH = 0.6 * FONT_SIZE  # the font is monospaced, so text widths need no font metrics
MAX_LABEL_WIDTH = 24
MARGIN = 16
CLS_X = 88
CONTENT_LEFT_X = 116
CONTENT_RIGHT_X = 1080
TOKEN_GAP = 16
CONCEPT_GAP = 8
CONNECTOR_GAP = 14
ROW_GAP = 14
CONCEPT_Y_OFFSET = 44


@dataclass
class NodeBox:
    """A node's text and position. `x` and `y` are its centre; its edge to CLS runs horizontally at `connector_y`."""

    lines: list[str]
    description: str
    x: float = 0
    y: float = 0
    connector_y: float = 0

    @property
    def width(self) -> float:
        return round(max(map(cell_len, self.lines)) * CHARACTER_WIDTH) + 12

    @property
    def height(self) -> float:
        return 9 + 15 * len(self.lines)

    @property
    def left(self) -> float:
        return self.x - self.width / 2

    @property
    def right(self) -> float:
        return self.x + self.width / 2

    @property
    def top(self) -> float:
        return self.y - self.height / 2

    @property
    def bottom(self) -> float:
        return self.y + self.height / 2


def is_emotional(node: Node) -> bool:
    return node.kind == "token" and node.intensity >= EMOTIONAL_INTENSITY_THRESHOLD


def compute_graph_layout(graph: DisplayGraph) -> list[NodeBox]:
    """Return a positioned box for each of `graph.nodes`, in the same order."""
    boxes = [_create_node_box(node) for node in graph.nodes]
    tokens_by_concept: dict[int, list[int]] = {}
    for edge in graph.edges:
        if edge.kind == "emotion":
            tokens_by_concept.setdefault(edge.source, []).append(edge.target)
    boxes[0].x = CLS_X
    boxes[0].y = MARGIN + boxes[0].height / 2
    y = boxes[0].bottom + ROW_GAP
    for turn in graph.turns:
        for row in _split_into_rows(turn.nodes, boxes, TOKEN_GAP):
            token_boxes = [boxes[index] for index in row]
            _align_row(token_boxes, [0] * len(row), y + CONNECTOR_GAP, TOKEN_GAP)
            for box in token_boxes:
                box.connector_y = y
            y = token_boxes[0].bottom + ROW_GAP
            first_tokens = {
                concept: min(token_indices)
                for concept, token_indices in tokens_by_concept.items()
                if min(token_indices) in row
            }
            for concept_row in _split_into_rows(sorted(first_tokens, key=first_tokens.__getitem__), boxes, CONCEPT_GAP):
                concept_boxes = [boxes[index] for index in concept_row]
                _align_row(
                    concept_boxes,
                    [boxes[first_tokens[index]].x for index in concept_row],
                    y + CONCEPT_Y_OFFSET - ROW_GAP,
                    CONCEPT_GAP,
                )
                y = concept_boxes[0].bottom + ROW_GAP
                for box in concept_boxes:
                    box.connector_y = y
    return boxes


def _create_node_box(node: Node) -> NodeBox:
    text = escape_control_characters(node.text)
    intensity = f"({node.intensity:.2f})"
    label = text if cell_len(text) <= MAX_LABEL_WIDTH else set_cell_size(text, MAX_LABEL_WIDTH - 1) + "…"
    lines = {"cls": ["CLS"], "concept": [label, intensity], "token": [label]}[node.kind]
    return NodeBox([f"{label} {intensity}"] if is_emotional(node) else lines, f"{text} {intensity}")


def _split_into_rows(indices: Sequence[int], boxes: Sequence[NodeBox], gap: float) -> Iterator[list[int]]:
    row: list[int] = []
    x = float(CONTENT_LEFT_X)
    for index in indices:
        if row and x + boxes[index].width > CONTENT_RIGHT_X:
            yield row
            row = []
            x = CONTENT_LEFT_X
        row.append(index)
        x += boxes[index].width + gap
    if row:
        yield row


def _align_row(row: Sequence[NodeBox], target_xs: Sequence[float], top: float, gap: float) -> None:
    """Centre each group of boxes on its entry in `target_xs`, then shift boxes apart and inside the margins."""
    boundary_x = float(CONTENT_LEFT_X)
    for box, x in zip(row, target_xs, strict=True):
        group_width = (
            sum(other.width + gap for other, other_x in zip(row, target_xs, strict=True) if other_x == x) - gap
        )
        box.x = max(boundary_x, x - group_width / 2) + box.width / 2
        box.y = top + box.height / 2
        boundary_x = box.right + gap
    boundary_x = CONTENT_RIGHT_X
    for box in reversed(row):
        box.x = min(box.x, boundary_x - box.width / 2)
        boundary_x = box.left - gap
