/** A form shows an element's text without the file's indentation. This module takes that off, and puts it back. */

import { diff } from "@codemirror/merge";
import { changeText, differingMiddle, indentOf, indentUnit, type TextChange } from "./edits.ts";
import { textOf, type XmlDocument, type XmlElement } from "./parse.ts";

export type BodyLanguage = "sql" | "shell" | "text";

const SQL_QUOTED = /--[^\n]*|\/\*[\s\S]*?\*\/|('[^']*'?|"[^"]*"?|`[^`]*`?|(\$\w*\$)[\s\S]*?(?:\2|$))/g;
// Platforms disagree on an escaped quote, a triple quote, a nested comment and a comment after `#` or `//`. So any
// line after one of these may be inside quotes.
const SQL_IN_DOUBT = /\\['"]|'{3}|"{3}|\/\*(?:(?!\*\/)[\s\S])*?\/\*|(?:#|\/\/)[^\n]*['"]/;

/**
 * Change each line whose indentation means nothing. That is all of a command's, since a run takes their common
 * indentation off. In SQL, a line that begins inside quotes is part of a value, and so is any line of a plain text.
 */
function mapLines(text: string, language: BodyLanguage, change: (line: string) => string): string {
  if (language === "text") return text;
  const quoted = language === "sql" ? [...text.matchAll(SQL_QUOTED)].filter((match) => match[1]) : [];
  const doubtful = language === "sql" ? text.search(SQL_IN_DOUBT) : -1;
  let next = 0;
  return text.replace(/[^\n]+/g, (line: string, start: number) => {
    let match = quoted[next];
    while (match && match.index + match[0].length <= start) match = quoted[++next];
    const isQuoted = (match && match.index < start) || (doubtful >= 0 && doubtful < start);
    return isQuoted || !line.trim() ? line : change(line);
  });
}

interface Body {
  lead: string;
  core: string;
  trail: string;
  /** Each line of the core has this indentation. It is null if the text begins on the tag's line. */
  indent: string | null;
}

function bodyOf(whole: string, language: BodyLanguage): Body {
  const end = whole.trimEnd().length;
  let start = Math.min(end, whole.length - whole.trimStart().length);
  const isBlock = language !== "text" && end > 0 && whole.startsWith("\n");
  if (isBlock) start = whole.lastIndexOf("\n", start) + 1;
  const core = whole.slice(start, end);
  let indent = core.slice(0, core.length - core.trimStart().length);
  mapLines(core, language, (line) => {
    while (!line.startsWith(indent)) indent = indent.slice(0, -1);
    return line;
  });
  return { lead: whole.slice(0, start), core, trail: whole.slice(end), indent: isBlock ? indent : null };
}

export function shownBody(document: XmlDocument, element: XmlElement | undefined, language: BodyLanguage): string {
  const { core, indent } = bodyOf(textOf(document, element), language);
  return mapLines(core, language, (line) => line.slice(indent?.length ?? 0));
}

export function setBody(
  document: XmlDocument,
  element: XmlElement,
  language: BodyLanguage,
  typed: string,
): TextChange[] {
  const { lead, core, trail, indent } = bodyOf(textOf(document, element), language);
  const wanted = typed.trimEnd().replace(/^\s*\n/, "");
  const outer = indentOf(document.text, element) ?? "";
  // A script moves to lines of its own once it has several.
  const needsLines = wanted.includes("\n") || (!core && wanted && trail.includes("\n"));
  const becomesBlock = needsLines && indent === null && language !== "text" && !core.includes("\n");
  const newIndent = becomesBlock ? outer + indentUnit(document) : indent;
  const newCore = newIndent === null ? wanted.trimStart() : mapLines(wanted, language, (line) => newIndent + line);

  const changes = linewise(core, newCore).map(({ from, to, insert }) => ({
    from: lead.length + from,
    to: lead.length + to,
    insert,
  }));
  if (becomesBlock) {
    const end = lead.length + core.length;
    changes.unshift({ from: 0, to: lead.length, insert: "\n" });
    if (!trail.includes("\n")) changes.push({ from: end, to: end + trail.length, insert: `\n${outer}` });
  }
  return changeText(document, element, changes);
}

/** Return changes that leave alone each line that the two texts share, so that its escapes stay as written. */
function linewise(old: string, wanted: string): TextChange[] {
  const [oldLines, newLines] = [old.split(/(?<=\n)/), wanted.split(/(?<=\n)/)];
  // `diff` compares characters, so each distinct line is given one of its own.
  const codes = new Map<string, string>();
  function codeOf(line: string): string {
    const code = codes.get(line) ?? String.fromCharCode(codes.size);
    codes.set(line, code);
    return code;
  }
  const [oldCodes, newCodes] = [oldLines.map(codeOf).join(""), newLines.map(codeOf).join("")];
  const whole = { fromA: 0, toA: oldLines.length, fromB: 0, toB: newLines.length };
  // Codes from 0xd800 on are halves of characters, which `diff` would not part.
  const hunks = codes.size < 0xd800 ? diff(oldCodes, newCodes, { scanLimit: 2000 }) : [whole];
  return hunks.flatMap(({ fromA, toA, fromB, toB }) => {
    const start = oldLines.slice(0, fromA).join("").length;
    const change = differingMiddle(oldLines.slice(fromA, toA).join(""), newLines.slice(fromB, toB).join(""));
    return change ? [{ from: start + change.from, to: start + change.to, insert: change.insert }] : [];
  });
}
