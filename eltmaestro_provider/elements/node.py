"""XML as a tree of nodes that know their lines."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from eltmaestro_provider.errors import EltError, Location

MAX_DEPTH = 20
MAX_ELEMENTS = 100_000

ORIGIN = "python:origin"
"""An attribute of XML that was generated from Python: the place that messages should name."""

_IGNORED_ATTRIBUTE = re.compile(r"xmlns(:.*)?|xsi:.*")
_REMEDIES = {
    expat.errors.XML_ERROR_INVALID_TOKEN: (
        "write < as &lt; and & as &amp;, or put the text in <![CDATA[ ]]>; quote attributes; save the file as UTF-8"
    ),
    expat.errors.XML_ERROR_UNDEFINED_ENTITY: "write & as &amp;",
    expat.errors.XML_ERROR_DUPLICATE_ATTRIBUTE: "give each attribute once",
    expat.errors.XML_ERROR_MISPLACED_XML_PI: "put <?xml ...?> at the very start of the file",
}


@dataclass
class Node:
    tag: str
    attributes: dict[str, str]
    where: Location
    text_where: Location
    text: str = ""
    children: list[Node] = field(default_factory=list)


def parse_xml(content: bytes | str, file: str) -> Node:
    return _TreeBuilder(file).parse(content)


class _TreeBuilder:
    def __init__(self, file: str) -> None:
        self.file = file
        self.count = 0
        self.open: list[tuple[Node, list[str]]] = [(Node("", {}, Location(file), Location(file)), [])]
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = self._text
        self.parser.StartDoctypeDeclHandler = self._doctype

    def parse(self, content: bytes | str) -> Node:
        try:
            self.parser.Parse(content, True)
        except expat.ExpatError as error:
            cause = expat.errors.messages[error.code]
            innermost = self.open[-1][0]
            unclosed = f"close <{innermost.tag}> from line {innermost.where.line}"
            remedy = _REMEDIES.get(cause) or (unclosed if innermost.tag else "put one <job> element in the file")
            raise EltError(f"malformed XML: {cause}", remedy, Location(self.file, error.lineno)) from None
        except (ValueError, LookupError) as error:
            raise EltError(f"malformed XML: {error}", "save the file as UTF-8", Location(self.file, 1)) from None
        return self.open[0][0].children[0]

    def _here(self) -> Location:
        return Location(self.file, self.parser.CurrentLineNumber)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.count += 1
        here = Location(attributes.pop(ORIGIN)) if ORIGIN in attributes else self._here()
        if len(self.open) > MAX_DEPTH or self.count > MAX_ELEMENTS:
            raise EltError(
                f"the file is past the limit of {MAX_DEPTH} levels or {MAX_ELEMENTS:,} elements", "split the job", here
            )
        node = Node(tag, {k: v for k, v in attributes.items() if not _IGNORED_ATTRIBUTE.fullmatch(k)}, here, here)
        self.open[-1][0].children.append(node)
        self.open.append((node, []))

    def _text(self, text: str) -> None:
        node, texts = self.open[-1]
        if not texts and node.where.line:
            node.text_where = self._here()
        texts.append(text)

    def _end(self, tag: str) -> None:
        node, texts = self.open.pop()
        node.text = "".join(texts)

    def _doctype(self, *declaration: object) -> NoReturn:
        raise EltError("DTDs and entities are refused", "remove the <!DOCTYPE>, and use variables", self._here())
