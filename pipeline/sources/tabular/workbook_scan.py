"""Bounds the memory that calamine needs for a workbook, before calamine loads it.

calamine allocates every cell of a sheet's bounding rectangle, and copies a shared string into each cell that uses it.
"""

import io
import posixpath
import re
import zipfile
from array import array
from collections.abc import Callable
from typing import NoReturn
from xml.parsers import expat

import numpy as np

from empathflow.pipeline.sources.io.archives import check_decoded_size

CELL_BYTES = 32
MAX_EMPTY_CELL_COUNT = 10_000
"""A sheet is compacted if its empty rows and columns have more cells than this, and more than the rest of it."""
_CELL_REFERENCE = re.compile(r"([A-Za-z]{1,3})(\d{1,9})")
_START_TAG = re.compile(rb"""(<[^\s/>]+)((?:\s+[^\s=]+\s*=\s*(?:"[^"]*"|'[^']*'))*)""")
_ATTRIBUTE = re.compile(rb"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")

Attributes = dict[str, str]


def compact_workbook(content: bytes) -> tuple[bytes, dict[str, list[int]]]:
    """Return the workbook with its sparse sheets compacted, and the original row numbers of each of those sheets.

    Raise if the cells of all sheets together exceed the limit of `check_decoded_size`.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {info.filename.replace("\\", "/").lower(): info for info in archive.infolist()}

        def read_part(name: str) -> bytes:
            if name not in members:
                raise ValueError(f"it has no part {name}")
            return archive.read(members[name])

        sheet_parts, strings_part = _find_parts(read_part)
        string_sizes = _measure_shared_strings(read_part(strings_part)) if strings_part in members else array("q")
        decoded_bytes = 0
        row_numbers: dict[str, list[int]] = {}
        compacted_parts: dict[str, bytes] = {}
        for sheet_name, part in sheet_parts.items():
            cells = _CellIndex(read_part(part), string_sizes)
            rows = np.unique(cells.rows)
            cell_count = len(rows) * len(np.unique(cells.columns))
            rectangle_cell_count = max(cells.rows, default=0) * max(cells.columns, default=0)
            is_sparse = rectangle_cell_count - cell_count > max(cell_count, MAX_EMPTY_CELL_COUNT)
            decoded_bytes += CELL_BYTES * (cell_count if is_sparse else rectangle_cell_count) + cells.string_bytes
            check_decoded_size(len(content), decoded_bytes)
            if is_sparse:
                row_numbers[sheet_name] = rows.tolist()
                compacted_parts[part] = cells.compact_xml()
        if not compacted_parts:
            return content, {}
        with zipfile.ZipFile(output := io.BytesIO(), "w") as compacted:
            for part, info in members.items():
                compacted.writestr(info.filename, compacted_parts.get(part) or read_part(part))
    return output.getvalue(), row_numbers


class _CellIndex:
    """The row, column (both from 1) and byte offset of each cell of a sheet's XML that has content."""

    def __init__(self, xml: bytes, string_sizes: "array[int]") -> None:
        self.xml = xml
        self.rows = array("q")
        self.columns = array("q")
        self.offsets = array("q")
        self.string_bytes = 0
        row = 0
        column = 0
        pending_cell: tuple[int, int, int] | None = None
        is_shared_string = False
        text: list[str] = []
        column_numbers: dict[str, int] = {}

        def handle_start_element(name: str, attributes: Attributes) -> None:
            nonlocal row, column, pending_cell, is_shared_string
            name = name.rpartition(":")[2]
            text.clear()
            if name == "c":
                # A cell without a reference follows the previous cell.
                cell_row = row
                column += 1
                if "r" in attributes:
                    if not (reference := _CELL_REFERENCE.fullmatch(attributes["r"])):
                        raise ValueError(f"{attributes['r'][:20]!r} is not a cell reference")
                    if reference[1] not in column_numbers:
                        column_numbers[reference[1]] = _parse_column(reference[1])
                    cell_row = int(reference[2])
                    column = column_numbers[reference[1]]
                pending_cell = (cell_row, column, parser.CurrentByteIndex)
                is_shared_string = attributes.get("t") == "s"
            elif name == "row":
                row = int(attributes.get("r", row + 1))
                column = 0
            elif pending_cell and name in ("v", "is"):
                self.rows.append(pending_cell[0])
                self.columns.append(pending_cell[1])
                self.offsets.append(pending_cell[2])
                pending_cell = None

        def handle_end_element(name: str) -> None:
            if is_shared_string and name.rpartition(":")[2] == "v":
                index = int(value) if (value := "".join(text).strip()).isdecimal() else 0
                self.string_bytes += string_sizes[index] if index < len(string_sizes) else 0

        parser = _create_parser(handle_start_element)
        parser.EndElementHandler = handle_end_element
        parser.CharacterDataHandler = text.append
        parser.Parse(xml, True)

    def compact_xml(self) -> bytes:
        """Return the XML with the cells renumbered so that no row or column is empty."""
        rows, columns = (np.unique(numbers, return_inverse=True)[1] + 1 for numbers in (self.rows, self.columns))
        output = bytearray()
        position = 0
        for offset, row, column in zip(self.offsets, rows, columns, strict=True):
            if not (tag := _START_TAG.match(self.xml, offset)):
                raise ValueError("a sheet is not UTF-8")
            attributes = b"".join(match[0] for match in _ATTRIBUTE.finditer(tag[2]) if match[1] != b"r")
            output += self.xml[position : tag.end(1)] + f' r="{_format_column(column)}{row}"'.encode() + attributes
            position = tag.end()
        return bytes(output + self.xml[position:])


def _find_parts(read_part: Callable[[str], bytes]) -> tuple[dict[str, str], str]:
    """Return the lower-case part name of each sheet, and that of the shared strings."""
    parts_by_id: dict[str, str] = {}
    strings_part = "xl/sharedstrings.xml"
    for relationship in _find_elements(read_part("xl/_rels/workbook.xml.rels"), "Relationship"):
        target = relationship.get("Target", "").lower()
        part = posixpath.normpath(target if target.startswith(("/", "xl/")) else f"xl/{target}").lstrip("/")
        parts_by_id[relationship.get("Id", "")] = part
        if relationship.get("Type", "").endswith("/sharedStrings"):
            strings_part = part
    sheets = _find_elements(read_part("xl/workbook.xml"), "sheet")
    sheet_parts = {sheet.get("name", ""): parts_by_id.get(sheet.get("id", ""), "") for sheet in sheets}
    if len(set(sheet_parts.values())) < len(sheets):
        raise ValueError("several sheets have the same name or part")
    return sheet_parts, strings_part


def _find_elements(xml: bytes, local_name: str) -> list[Attributes]:
    """Return the attributes, without namespace prefixes, of each element named `local_name`."""
    elements = []

    def handle_start_element(name: str, attributes: Attributes) -> None:
        if name.rpartition(":")[2] == local_name:
            elements.append({key.rpartition(":")[2]: value for key, value in attributes.items()})

    _create_parser(handle_start_element).Parse(xml, True)
    return elements


def _measure_shared_strings(xml: bytes) -> "array[int]":
    """Return the size in bytes of each shared string."""
    sizes = array("q")

    def handle_start_element(name: str, _: Attributes) -> None:
        if name.rpartition(":")[2] == "si":
            sizes.append(0)

    def add_text(text: str) -> None:
        if sizes:
            sizes[-1] += len(text.encode())

    parser = _create_parser(handle_start_element)
    parser.CharacterDataHandler = add_text
    parser.Parse(xml, True)
    return sizes


def _create_parser(handle_start_element: Callable[[str, Attributes], None]) -> expat.XMLParserType:
    def reject_doctype(*_: object) -> NoReturn:
        raise ValueError("a part has a DOCTYPE declaration")

    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_start_element
    parser.StartDoctypeDeclHandler = reject_doctype
    return parser


def _parse_column(letters: str) -> int:
    return _parse_column(letters[:-1]) * 26 + ord(letters[-1].upper()) - ord("A") + 1 if letters else 0


def _format_column(number: int) -> str:
    return _format_column((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""
