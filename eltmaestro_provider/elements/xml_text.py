"""`XmlText` changes parts of an XML file and leaves every other byte as it is, including layout and comments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from xml.sax.saxutils import escape

from eltmaestro_provider.elements.node import Node, descendants, parse_xml
from eltmaestro_provider.files.decoding import editing_codec

Span = tuple[int, int]

_BLANKS = " \t\r\n"
_ENTITIES = {'"': "&quot;", "'": "&apos;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}
_TOKEN = re.compile(
    r"(?P<comment><!--.*?-->|<\?.*?\?>)|(?P<text><!\[CDATA\[.*?\]\]>|[^<]+)|(?P<end></[^>]*>)"
    r"""|<(?:[^>"']|"[^"]*"|'[^']*')*+>""",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""(?<!\s)\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""", re.ASCII)
# Each match is one character of a value. The second pattern is for UTF-8, which is edited byte by byte.
_CHARACTER = r"\r\n|."
_CHARACTERS = (_CHARACTER, rf"[\xc0-\xff][\x80-\xbf]*|{_CHARACTER}")
_CDATA = "<![CDATA["


def escape_xml(value: str) -> str:
    """Escape a value so that it can stand in a text or an attribute, whatever the file's encoding."""
    return escape(value, _ENTITIES).encode("ascii", "xmlcharrefreplace").decode()


def _outer_first(change: tuple[Span, str]) -> tuple[int, bool, int, str]:
    (start, end), written = change
    return start, end > start, -end, written


@dataclass
class _Layout:
    start_tag: Span
    end: int
    texts: list[Span] = field(default_factory=list)


class XmlText:
    def __init__(self, content: bytes, shown: str) -> None:
        self.root = parse_xml(content, shown)
        self._codec = editing_codec(content)
        self.text = content.decode(self._codec)
        self._layouts: dict[int, _Layout] = {}
        self._comments: list[Span] = []
        self._changes: list[tuple[Span, str]] = []
        self._characters: dict[tuple[int, str | None], list[tuple[int, int, bool]]] = {}
        nodes, enclosing = descendants(self.root), [_Layout((0, 0), 0)]
        for token in _TOKEN.finditer(self.text):
            if token.lastgroup == "text":
                enclosing[-1].texts.append(token.span())
            elif token.lastgroup == "comment":
                self._comments.append(token.span())
            elif token.lastgroup == "end":
                enclosing.pop().end = token.end()
            elif token.lastgroup is None:
                layout = self._layouts[id(next(nodes))] = _Layout(token.span(), token.end())
                if not token[0].endswith("/>"):
                    enclosing.append(layout)

    def child(self, tag: str) -> Node | None:
        return next((node for node in self.root.children if node.tag == tag), None)

    def set_text(self, node: Node, value: str) -> None:
        """Replace the text of an element that has some. The blanks and comments around the text stay."""
        written = escape_xml(value)
        for start, end in self._layouts[id(node)].texts:
            if core := self.text[start:end].strip(_BLANKS):
                start = self.text.index(core, start)
                self._changes.append(((start, start + len(core)), written))
                written = ""

    def blank_out(self, node: Node, value: str) -> None:
        """Replace all that the element holds with the value. Later lines keep their numbers."""
        layout = self._layouts[id(node)]
        start, end = layout.start_tag[1], self.text.rindex("</", 0, layout.end)
        breaks = "".join(re.findall(r"\r\n?|\n", self.text[start:end]))
        self._changes.append(((start, end), escape_xml(value) + (f"<!--{breaks}-->" if breaks else "")))

    def edit_comments(self, edit: Callable[[str], str]) -> None:
        self._changes += ((span, edit(self.text[slice(*span)])) for span in self._comments)

    def set_attribute(self, node: Node, name: str, value: str | None) -> None:
        """Set the attribute, or remove it if the value is None."""
        start, end = self._layouts[id(node)].start_tag
        found = self._attribute(node, name)
        if value is None:
            if found:
                self._changes.append((found.span(), ""))
        elif found:
            self._changes.append((self._value_span(found), escape_xml(value)))
        else:
            last = start + len(self.text[start:end].rstrip(f"/>{_BLANKS}"))
            self._changes.append(((last, last), f' {name}="{escape_xml(value)}"'))

    def _attribute(self, node: Node, name: str) -> re.Match[str] | None:
        found = _ATTRIBUTE.finditer(self.text, *self._layouts[id(node)].start_tag)
        return next((each for each in found if each[1] == name), None)

    def _value_span(self, attribute: re.Match[str]) -> Span:
        return self.text.index(attribute[0][-1], attribute.end(1)) + 1, attribute.end() - 1

    def replace(self, node: Node, attribute: str | None, span: Span, value: str) -> None:
        """Replace part of an attribute or, if that is None, of the element's text. The new value must be ASCII.

        The span counts in the parsed value, so the part may be written with entities, or in CDATA. An empty span
        inserts before the character at its place.
        """
        if (key := (id(node), attribute)) not in self._characters:
            length = len(node.text if attribute is None else node.attributes[attribute])
            readings = (list(self._written_characters(node, attribute, pattern)) for pattern in _CHARACTERS)
            self._characters[key] = next(reading for reading in readings if len(reading) == length)
        characters = self._characters[key]
        first, _, is_cdata = characters[span[0]]
        written = value if is_cdata else escape(value) if attribute is None else escape_xml(value)
        self._changes.append(((first, first), written))
        self._changes += (((start, end), "") for start, end, _ in characters[slice(*span)])

    def _written_characters(self, node: Node, attribute: str | None, pattern: str) -> Iterator[tuple[int, int, bool]]:
        """Yield where each character of the value starts and ends in the file, and whether it is in CDATA."""
        found = None if attribute is None else self._attribute(node, attribute)
        for start, end in [self._value_span(found)] if found else self._layouts[id(node)].texts:
            is_cdata = self.text.startswith(_CDATA, start)
            inside = (start + len(_CDATA), end - len("]]>")) if is_cdata else (start, end)
            character = re.compile(pattern if is_cdata else f"&[^;]*;|{pattern}", re.DOTALL)
            yield from ((*each.span(), is_cdata) for each in character.finditer(self.text, *inside))

    def remove(self, node: Node) -> None:
        """Remove the element, and its line too if nothing else stands there."""
        layout = self._layouts[id(node)]
        start, end = layout.start_tag[0], layout.end
        before = self.text[:start].rstrip(" \t")
        rest = re.compile(r"[ \t]*(?:\r\n?|\n)").match(self.text, end)
        self._changes.append(
            ((len(before), rest.end()) if rest and before.endswith(("\r", "\n")) else (start, end), "")
        )

    def substitute(self, node: Node, old: re.Pattern[str], value: str) -> bool:
        """Replace a pattern in the element's own attributes and text, and tell whether anything matched."""
        layout = self._layouts[id(node)]
        found = [each.span() for span in (layout.start_tag, *layout.texts) for each in old.finditer(self.text, *span)]
        self._changes += ((span, escape_xml(value)) for span in found)
        return bool(found)

    def insert_after(self, node: Node, markup: str) -> None:
        """Insert markup after the node. If the node has its own line, the markup gets the next one."""
        layout = self._layouts[id(node)]
        before = self.text[: layout.start_tag[0]]
        lead = re.match(r"[ \t]*(?:\n\r|\n|\r)?", before[::-1])
        assert lead
        rest = re.compile(r"(?:[ \t]*<!--(?:(?!-->).)*+-->)*+[ \t]*(?=[\r\n])", re.DOTALL).match(self.text, layout.end)
        place = rest.end() if rest and lead[0].strip(" \t") else layout.end
        self._changes.append(((place, place), lead[0][::-1] + markup))

    def edited(self) -> bytes:
        parts: list[str] = []
        copied = 0
        for (start, end), written in sorted(self._changes, key=_outer_first):
            if start >= copied:  # A change inside a part that has been replaced is dropped.
                parts += (self.text[copied:start], written)
                copied = end
        return "".join((*parts, self.text[copied:])).encode(self._codec)
