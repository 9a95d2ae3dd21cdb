/** This module reads XML into elements that know where each of their parts stands in the text. */

import type { SyntaxNode } from "@lezer/common";
import { parser } from "@lezer/xml";

export interface Span {
  from: number;
  to: number;
}

export interface XmlAttribute extends Span {
  value: string;
  /** This is the value as it is written, without its quotes. */
  written: Span;
}

/** A run is an unbroken stretch of an element's own text. Comments, children and CDATA marks lie between runs. */
export interface TextRun extends Span {
  isCdata: boolean;
}

export interface XmlElement extends Span {
  tag: string;
  attributes: Map<string, XmlAttribute>;
  /** This is where the tag's name or its last attribute ends. */
  attributesEnd: number;
  /** This lies between the start tag and the end tag. It is null for `<empty/>`. */
  content: Span | null;
  children: XmlElement[];
  runs: TextRun[];
}

export interface XmlDocument {
  text: string;
  root: XmlElement;
}

const DEEPEST = 100;
const ENTITIES: Record<string, string> = { lt: "<", gt: ">", amp: "&", quot: '"', apos: "'" };
export const REFERENCE = /&(?:#x[0-9a-fA-F]+|#[0-9]+|lt|gt|amp|quot|apos);/g;

export function unescapeXml(written: string): string {
  return written.replace(REFERENCE, (reference) => {
    const name = reference.slice(1, -1);
    const code = Number(name.replace("#", "0"));
    return ENTITIES[name] ?? (code <= 0x10ffff ? String.fromCodePoint(code) : reference);
  });
}

/** Return null if the text is malformed. The server's check says why. */
export function parseXml(text: string): XmlDocument | null {
  const tree = parser.parse(text);
  let [isSound, depth] = [true, 0];
  tree.iterate({
    enter({ type }) {
      isSound &&= ++depth < DEEPEST && !type.isError && !/^(Missing|Mismatched)CloseTag$/.test(type.name);
      return isSound;
    },
    leave: () => void depth--,
  });
  const [root, ...others] = tree.topNode.getChildren("Element");
  return isSound && root && !others.length ? { text, root: elementOf(root, text) } : null;
}

function elementOf(node: SyntaxNode, text: string): XmlElement {
  const opening = node.firstChild ?? node;
  const name = opening.getChild("TagName") ?? opening;
  const isEmpty = opening.name === "SelfClosingTag";
  const element: XmlElement = {
    tag: text.slice(name.from, name.to),
    from: node.from,
    to: node.to,
    attributes: new Map(),
    attributesEnd: name.to,
    content: isEmpty ? null : { from: opening.to, to: node.lastChild?.from ?? node.to },
    children: [],
    runs: [],
  };
  for (const attribute of opening.getChildren("Attribute")) {
    const [key, quoted] = [attribute.firstChild ?? attribute, attribute.lastChild ?? attribute];
    const written = { from: quoted.from + 1, to: quoted.to - 1 };
    // XML reads a line break or a tab in an attribute as a space.
    const value = unescapeXml(text.slice(written.from, written.to).replace(/[\n\t]/g, " "));
    element.attributes.set(text.slice(key.from, key.to), { from: attribute.from, to: attribute.to, value, written });
    element.attributesEnd = attribute.to;
  }
  for (let part = opening.nextSibling; part; part = part.nextSibling) {
    const last = element.runs.at(-1);
    if (part.name === "Element") element.children.push(elementOf(part, text));
    else if (part.name === "Cdata") {
      element.runs.push({ from: part.from + "<![CDATA[".length, to: part.to - "]]>".length, isCdata: true });
    } else if (/^Text$|Reference$|Entity$/.test(part.name)) {
      if (last?.to === part.from) last.to = part.to;
      else element.runs.push({ from: part.from, to: part.to, isCdata: false });
    }
  }
  return element;
}

export const attributeOf = (element: XmlElement | undefined, name: string) =>
  element?.attributes.get(name)?.value ?? "";

export function textOfRun(text: string, run: TextRun): string {
  const written = text.slice(run.from, run.to);
  return run.isCdata ? written : unescapeXml(written);
}

/** Return the element's own text, with all the white space around it. */
export const textOf = (document: XmlDocument, element: XmlElement | undefined) =>
  element?.runs.map((run) => textOfRun(document.text, run)).join("") ?? "";
