import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import {
  addChild,
  namesIn,
  readSlot,
  removeChild,
  type Slot,
  withName,
  withoutName,
  writeSlot,
} from "../src/designer/model/fields.ts";
import { stepsOf } from "../src/designer/model/steps.ts";
import type { BodyLanguage } from "../src/designer/xml/body.ts";
import { parseXml, textOf, type XmlDocument } from "../src/designer/xml/parse.ts";
import { jobText, parsed, SCHEMA, typed } from "./files.ts";

const FIRST = [
  { tag: "steps", index: 0 },
  { tag: "sql", index: 0 },
];
const slotOf = (attribute: string | null, language: BodyLanguage = "text"): Slot => ({
  path: FIRST,
  attribute,
  language,
  isImplied: false,
});
const firstOf = (document: XmlDocument) => stepsOf(document, SCHEMA)[0]?.element ?? assert.fail();
const job = (step: string) => parsed(`<job>\n  <steps>\n    ${step}\n  </steps>\n</job>\n`);
const languages = fc.constantFrom<BodyLanguage>("sql", "shell", "text");

function assertOnlyFirstStepDiffers(before: XmlDocument, after: XmlDocument) {
  const [old, now] = [firstOf(before), firstOf(after)];
  assert.equal(after.text.slice(0, now.from), before.text.slice(0, old.from));
  assert.equal(after.text.slice(now.to), before.text.slice(old.to));
  assert.deepEqual(after.text.match(/<!--.*?-->|<test\/>/g), before.text.match(/<!--.*?-->|<test\/>/g));
  // The parser that reads the text here is more lenient about this than XML is.
  assert.doesNotMatch(after.text.replace(/<!\[CDATA\[.*?\]\]>|<sql(?:"[^"]*"|'[^']*'|[^>])*>/gs, "|"), /\]\]>/);
}

test("an attribute reads back as it was typed, and nothing else changes", () => {
  fc.assert(
    fc.property(jobText, typed, (text, value) => {
      const [before, slot] = [parsed(text), slotOf("label")];
      const after = writeSlot(before, slot, value);
      assert.equal(readSlot(after, slot), value);
      assertOnlyFirstStepDiffers(before, after);
      const table = (document: XmlDocument) =>
        /table ?= ?(".*?"|'.*?')/.exec(document.text.slice(0, firstOf(document).to))?.[0];
      assert.equal(table(after), table(before));
      assert.equal(textOf(after, firstOf(after)).trim(), textOf(before, firstOf(before)).trim());
    }),
  );
});

test("a text reads back as it was typed, but for indentation, and the comments and children in it stay", () => {
  const unindented = (text: string) => text.trim().replace(/^[ \t]+/gm, "");
  fc.assert(
    fc.property(jobText, typed, languages, (text, value, language) => {
      const [before, slot] = [parsed(text), slotOf(null, language)];
      const after = writeSlot(before, slot, value);
      assert.equal(unindented(readSlot(after, slot)), unindented(value));
      assertOnlyFirstStepDiffers(before, after);
      if (language === "text") assert.equal(textOf(after, firstOf(after)).trim(), value.trim());
    }),
  );
});

test("a quoted SQL value over several lines gets no indentation", () => {
  fc.assert(
    fc.property(jobText, typed, fc.constantFrom("-- it's", "/* /* */ it's */", "# it's"), (text, inside, comment) => {
      const value = `'${inside.replaceAll("'", "")}\n x'`;
      const after = writeSlot(parsed(text), slotOf(null, "sql"), `${comment}\nselect ${value}\nfrom t`);
      assert.ok(textOf(after, firstOf(after)).includes(value));
    }),
  );
});

test("editing one line of a script leaves its other lines as they were written", () => {
  const lines = ["select a &gt; 1, <!-- kept -->", "  b,", "  &#99; &lt; 2", "from t"];
  const script = (own: string[]) => job(`<sql id="a">\n${own.map((line) => `      ${line}\n`).join("")}    </sql>`);
  const slot = slotOf(null, "sql");
  assert.equal(readSlot(script(lines), slot), "select a > 1, \n  b,\n  c < 2\nfrom t");
  const after = writeSlot(script(lines), slot, "select a > 1, \n  b < 3,\n  c < 2\nfrom t\nwhere d");
  assert.equal(after.text, script([...lines.with(1, "  b &lt; 3,"), "where d"]).text);
});

test("a script moves to lines of its own once it has several, and CDATA stays CDATA", () => {
  const slot = slotOf(null, "sql");
  const grown = writeSlot(job('<sql id="a">select 1</sql>'), slot, "select 1\nfrom t");
  assert.equal(grown.text, job('<sql id="a">\n      select 1\n      from t\n    </sql>').text);
  const inCdata = writeSlot(job('<sql id="a"><![CDATA[a < 1]]></sql>'), slot, "a < 1 & b");
  assert.equal(inCdata.text, job('<sql id="a"><![CDATA[a < 1 & b]]></sql>').text);
});

test("a setting is added before the steps with its first value, and removed with its last", () => {
  const before = parsed("<job>\n\t<jobName>J</jobName> <!-- n -->\n\t<steps/>\n</job>");
  const slot: Slot = { path: [{ tag: "lag", index: 0 }], attribute: null, language: "text", isImplied: true };
  const after = writeSlot(before, slot, "5m");
  assert.equal(after.text, "<job>\n\t<jobName>J</jobName> <!-- n -->\n\t<lag>5m</lag>\n\t<steps/>\n</job>");
  assert.equal(writeSlot(after, slot, "").text, before.text);
});

test("adding a child and removing it leaves no trace", () => {
  const before = job('<sql id="a"/>');
  const after = addChild(before, FIRST, "column", { name: 'a"b' });
  assert.equal(after.text, job('<sql id="a">\n      <column name="a&quot;b"/>\n    </sql>').text);
  assert.equal(removeChild(after, [...FIRST, { tag: "column", index: 0 }]).text, before.text);
});

test("a list keeps its separators, and quotes a name that needs it", () => {
  assert.equal(withName("a, b", "c d"), 'a, b, "c d"');
  assert.equal(withName('"a,b"', "c"), '"a,b" c');
  assert.deepEqual(namesIn('a,b  "c ""d"""'), ["a", "b", 'c "d"']);
  assert.deepEqual(
    ["a", "b", "c"].map((name) => withoutName("a, b, c", name)),
    ["b, c", "a, c", "a, b"],
  );
});

test("malformed XML is not read", () => {
  for (const text of [
    "",
    "<job>",
    "<job><a></job>",
    "<job a=1/>",
    "<job>a < b</job>",
    "<a/><b/>",
    "<a>".repeat(5000),
  ]) {
    assert.equal(parseXml(text), null, text.slice(0, 20));
  }
});
