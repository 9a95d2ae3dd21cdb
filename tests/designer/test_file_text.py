"""Saving changes only the lines that were edited."""

import codecs
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eltmaestro_provider.designer.file_text import editable_text, edited_content
from eltmaestro_provider.elements.node import parse_xml
from eltmaestro_provider.errors import EltError

# Each has the codec, the byte-order mark, the declared name, and letters that it can hold.
ENCODINGS = [
    ("utf-8", b"", None, "é€😀\u2028\x85"),
    ("utf-8", codecs.BOM_UTF8, "UTF-8", "é😀\ufeff"),
    ("utf-16-le", codecs.BOM_UTF16_LE, "UTF-16", "é😀\u0a0d"),
    ("utf-16-be", codecs.BOM_UTF16_BE, None, "é😀\u0d0a"),
    ("utf-16-le", b"", "UTF-16", "é"),
    ("utf-16-be", b"", "UTF-16", "é"),
    ("latin-1", b"", "ISO-8859-1", "é\x85"),
    ("cp1252", b"", "windows-1252", "é€"),
    ("koi8-r", b"", "KOI8-R", "ж"),
]
ENDINGS = ["\n", "\r\n", "\r"]
LATIN = '<?xml version="1.0" encoding="ISO-8859-1"?>\r\n'


def edit(content, old, new):
    text = editable_text(content)
    assert old in text
    return edited_content(content, text.replace(old, new, 1), "a.xml")


@st.composite
def files(draw):
    """Give a codec, a mark, its letters, and distinct lines with their endings, of which the last may be empty."""
    codec, mark, declared, letters = draw(st.sampled_from(ENCODINGS))
    endings = st.sampled_from(draw(st.lists(st.sampled_from(ENDINGS), min_size=1, max_size=3)))
    words = st.text(f"a <&\t\x0c{letters}", max_size=3)
    first = f'<?xml version="1.0" encoding="{declared}"?>' if declared else "<job>"
    texts = [first, *(f"{number}:{word}" for number, word in enumerate(draw(st.lists(words, min_size=1, max_size=8))))]
    lines = [(text, draw(endings)) for text in texts]
    return codec, mark, words, lines, draw(st.sampled_from(["", "</job>"]))


@settings(max_examples=150)
@given(files(), st.data())
def test_every_unedited_line_keeps_its_bytes(file, data):
    codec, mark, words, lines, rest = file
    content = mark + ("".join(map("".join, lines)) + rest).encode(codec)
    assert editable_text(content) == "".join(f"{text}\n" for text, _ in lines) + rest
    assert edited_content(content, editable_text(content), "a.xml") == content

    edited = list(lines)
    for number, action in enumerate(data.draw(st.lists(st.sampled_from(["add", "remove", "move"]), max_size=5))):
        is_new = action == "add" or len(edited) == 1
        line = (f"new{number}{data.draw(words)}", None) if is_new else edited.pop(data.draw(places(edited, -1)))
        if action != "remove":
            edited.insert(data.draw(places(edited, 0)), line)
    text = "".join(f"{text}\n" for text, _ in edited) + rest
    saved = edited_content(content, text, "a.xml")

    assert saved.startswith(mark)
    written = saved[len(mark) :].decode(codec).encode().splitlines(keepends=True)
    assert written[len(edited) :] == ([rest.encode()] if rest else [])
    gone = {ending for text, ending in lines if (text, ending) not in edited}
    previous = None
    for (line, ending), got in zip(edited, map(bytes.decode, written), strict=False):
        # A new line has the ending of the line above it, or of one that it replaces.
        assert got in ([line + ending] if ending else [line + each for each in {previous, *gone} - {None}])
        previous = got[len(line) :]


def places(lines, past_end):
    return st.integers(1, len(lines) + past_end)


REPEATED = st.sampled_from(["", "a", "b"])


@settings(max_examples=150)
@given(st.lists(st.tuples(REPEATED, st.sampled_from(ENDINGS)), max_size=12), st.lists(REPEATED, max_size=12))
def test_repeated_and_empty_lines_are_neither_lost_nor_added(old, new):
    text = "\n".join(new)
    assert editable_text(edited_content("".join(map("".join, old)).encode(), text, "a.xml")) == text


@given(st.lists(st.tuples(st.sampled_from(ENDINGS), st.booleans()), max_size=20))
def test_identical_lines_keep_their_own_endings_around_lines_that_change(lines):
    content = "".join(f"same{ending}" for ending, _ in lines).encode()
    wanted = "".join(f"{'other' if changes else 'same'}{ending}" for ending, changes in lines).encode()
    assert edited_content(content, editable_text(wanted), "a.xml") == wanted


STARTS = [b"", codecs.BOM_UTF8, b"<\0", b"\xff\xfe", b"\xfe\xff"] + [
    f'<?xml version="1.0" encoding="{name}"?>'.encode()
    for name in ("cp1252", "ascii", "mac_arabic", "Shift_JIS", "UTF-16", "utf-7", "hex", "raw_unicode_escape", "no")
]
ODD_BYTES = [b"\r", b"\n", b"\0", b"\xd8", b"\xdc", b"\x81", b"\xa0", b"\xc3", b"\\u0041", "\U0010fe41".encode()]


@settings(max_examples=200)
@given(st.sampled_from(STARTS), st.lists(st.sampled_from(ODD_BYTES) | st.binary(max_size=2), max_size=8))
def test_any_bytes_open_and_survive_an_edit_of_their_own_line(start, parts):
    is_wide = start in STARTS[2:5]
    codec = "ascii" if not is_wide else "utf-16-be" if start == b"\xfe\xff" else "utf-16-le"
    before, after = (start + f"<{word}>".encode(codec) + b"".join(parts) for word in ("old", "newer"))
    editable_text(before).encode()
    assert edit(before, "<old>", "<newer>") == after


def test_a_character_that_the_encoding_lacks_is_read_back_from_text_attributes_and_cdata():
    content = f"{LATIN}<!-- é --><a b='1'>2<![CDATA[<3>]]></a>".encode("latin-1")
    text = editable_text(content).replace("'1'", "'€é'").replace(">2<", ">😀<").replace("<3>", "€]]€>€")
    saved = edited_content(content, text, "a.xml")
    root = parse_xml(saved, "a.xml")
    assert (root.attributes, root.text) == ({"b": "€é"}, "😀€]]€>€")
    assert saved.startswith(f"{LATIN}<!-- é --><a b='&#8364;é'>".encode("latin-1"))
    assert edited_content(saved, text, "a.xml") == saved


@pytest.mark.parametrize(
    ("content", "new", "message"),
    [
        (f"{LATIN}<a>\n<!--\nx --></a>".encode(), "€", "a.xml:4: a comment holds '€'.*UTF-8"),
        (b"<a>\nx</a>", "\ud83d", "a.xml:2: the text holds half of a character"),
        ("<a>x</a>".encode("utf-16"), "\U0010fe41", "a.xml:1: the text holds a stray byte"),
        ("x<a/>".encode("utf-16-le"), "中", "would no longer be read as UTF-16-LE"),
    ],
)
def test_text_that_cannot_be_written_is_refused_with_its_line(content, new, message):
    before, _, after = editable_text(content).rpartition("x")
    with pytest.raises(EltError, match=message):
        edited_content(content, before + new + after, "a.xml")


@pytest.mark.parametrize("new", ["UTF-8", "UTF-16", "UTF-16BE", "ISO-8859-15", "US-ASCII", None])
@pytest.mark.parametrize(
    ("old", "codec"), [("utf-8", "utf-8-sig"), ("utf-16", "utf-16"), ("cp1252", "cp1252"), (None, "utf-8")]
)
def test_an_edited_declaration_converts_the_file(old, codec, new):
    def job(name):
        return (f'<?xml version="1.0" encoding="{name}"?>' if name else "") + "\r\n<a>é€</a>"

    saved = edited_content(job(old).encode(codec), job(new), "a.xml")
    assert parse_xml(saved, "a.xml").text == "é€"


def test_declaring_the_true_encoding_mends_a_file_with_invalid_bytes():
    saved = edit(b"<a>caf\xe9</a>\r\n", "<a>", f"{LATIN}<a>")
    assert saved == LATIN.encode() + b"<a>caf\xe9</a>\r\n"
    assert "café" in editable_text(saved)


def test_a_large_job_of_repeated_lines_with_mixed_endings_is_matched_quickly():
    steps = (f'<sql id="s{number}">\r\n' + ("select 1\n", "select 1\r\n")[number % 2] for number in range(5000))
    content = "\r\n</sql>\n".join(steps).encode()
    started = time.process_time()
    for old, new in (('id="s', 'id="t'), ("select 1", "select 2"), ("<sql id", "<!-- -->\n<sql id")):
        saved = edited_content(content, editable_text(content).replace(old, new), "a.xml")
        assert saved.replace(b"<!-- -->\r\n", b"<!-- -->\n") == content.replace(old.encode(), new.encode())
    assert time.process_time() - started < 2
