/** This module places a graph's steps from left to right. dagre lays out each connected part, and the parts are packed. */

import dagre from "@dagrejs/dagre";
import { type Arrow, arrowKey, type Graph, type GraphStep, type Point, type Positions } from "./graph.ts";

export const STEP_HEIGHT = 68;
const NARROWEST = 176;
const WIDEST = 800;
const WIDEST_FOR_SUBJECT = 272;
const COLUMN_GAP = 44;
const ROW_GAP = 20;
const PART_GAP = 28;
const INNER_MARGIN = 18;
const SCREEN_HEIGHT = 640;
const SCREEN_ASPECT = 1.7;
// dagre adds a node in each column that an arrow crosses, so routing all long arrows would take quadratic time.
const LONGEST_ROUTED = 8;
// dagre's best choice of columns takes over a second for a tangle of 500 steps, and its next best a fifth of that.
const LARGEST_FOR_SIMPLEX = 120;
// dagre recurses along chains of steps, and takes seconds beyond this size.
const LARGEST_FOR_DAGRE = 1200;

export interface Size {
  width: number;
  height: number;
}

export type Box = Point & Size;

export interface Layout extends Size {
  boxes: Map<string, Box>;
  /** A long arrow passes through these points, so that it keeps clear of the steps in between. */
  routes: Map<string, Point[]>;
  /** Each unfolded step has the layout of what is inside it, measured from its own corner. */
  inner: Map<string, Layout>;
}

type Sizes = Map<string, Size>;

export function layOut(graph: Graph, unfolded: ReadonlySet<string>, positions: Positions = {}): Layout {
  const inner = new Map<string, Layout>();
  const sizes: Sizes = new Map();
  for (const step of graph.steps) {
    let size = { width: widthOf(step), height: STEP_HEIGHT };
    if (step.inner?.steps.length && unfolded.has(step.key)) {
      const inside = shifted(layOut(step.inner, unfolded), { x: INNER_MARGIN, y: STEP_HEIGHT + INNER_MARGIN });
      inner.set(step.key, inside);
      const width = Math.max(size.width, inside.width + 2 * INNER_MARGIN);
      size = { width, height: STEP_HEIGHT + inside.height + 2 * INNER_MARGIN };
    }
    sizes.set(step.key, size);
  }
  const arrows = graph.arrows.filter((arrow) => sizes.has(arrow.source) && sizes.has(arrow.target));
  const automatic = { ...pack(connectedParts(sizes, arrows).map(layOutPart)), inner };
  const isByHand = graph.steps.some((step) => Object.hasOwn(positions, step.key));
  return isByHand ? placedByHand(automatic, arrows, positions) : automatic;
}

/** A name is never cut, so a step is as wide as its name needs. Widths go in steps, so that typing seldom moves others. */
function widthOf(step: GraphStep): number {
  const letters = (text: string) =>
    [...text].reduce((sum, letter) => sum + (letter > "\u2e80" ? 1.8 : /[A-Zmw]/.test(letter) ? 1.35 : 1), 0);
  const forName = letters(step.name) * 7.9 + (step.inner ? 100 : 66);
  const forSubject = Math.min(letters(step.subject) * 6.3 + 62, WIDEST_FOR_SUBJECT);
  return Math.min(Math.ceil(Math.max(NARROWEST, forName, forSubject) / 16) * 16, WIDEST);
}

interface Part {
  sizes: Sizes;
  arrows: Arrow[];
}

function connectedParts(sizes: Sizes, arrows: Arrow[]): Part[] {
  const neighbours = new Map([...sizes.keys()].map((key): [string, string[]] => [key, []]));
  for (const { source, target } of arrows) {
    neighbours.get(source)?.push(target);
    neighbours.get(target)?.push(source);
  }
  const partOf = new Map<string, Part>();
  for (const [key, size] of sizes) {
    const part = partOf.get(key) ?? { sizes: new Map(), arrows: [] };
    const pending = [key];
    for (const member of pending) {
      if (!partOf.has(member)) pending.push(...(neighbours.get(member) ?? []));
      partOf.set(member, part);
    }
    part.sizes.set(key, size);
  }
  for (const arrow of arrows) partOf.get(arrow.source)?.arrows.push(arrow);
  return [...new Set(partOf.values())];
}

// An edit changes one part at most, and a run changes none.
const laidOut = new Map<string, Layout>();
const MOST_REMEMBERED = 2000;

function layOutPart(part: Part): Layout {
  const signature = JSON.stringify([[...part.sizes], part.arrows]);
  let layout = laidOut.get(signature);
  if (!layout) {
    const columns = columnsOf(part);
    const isForDagre = part.arrows.length > 0 && part.sizes.size <= LARGEST_FOR_DAGRE;
    layout = isForDagre ? byDagre(part, columns) : byColumn(part, columns);
    if (laidOut.size >= MOST_REMEMBERED) laidOut.clear();
    laidOut.set(signature, layout);
  }
  return layout;
}

/** Give each step the length of the longest path to it. The steps of a circle, in a faulty job, get no column. */
function columnsOf({ sizes, arrows }: Part): Map<string, number> {
  const outgoing = Map.groupBy(arrows, (arrow) => arrow.source);
  const incoming = Map.groupBy(arrows, (arrow) => arrow.target);
  const waiting = new Map([...incoming].map(([key, own]) => [key, own.length]));
  const ready = [...sizes.keys()].filter((key) => !incoming.has(key));
  const columns = new Map<string, number>();
  for (const key of ready) {
    const before = (incoming.get(key) ?? []).map((arrow) => columns.get(arrow.source) ?? 0);
    columns.set(key, Math.max(-1, ...before) + 1);
    for (const { target } of outgoing.get(key) ?? []) {
      waiting.set(target, (waiting.get(target) ?? 0) - 1);
      if (!waiting.get(target)) ready.push(target);
    }
  }
  return columns;
}

function byDagre({ sizes, arrows }: Part, columns: Map<string, number>): Layout {
  const span = (arrow: Arrow) => (columns.get(arrow.target) ?? 0) - (columns.get(arrow.source) ?? 0);
  const shortest = new Map<string, number>();
  for (const arrow of arrows) shortest.set(arrow.source, Math.min(span(arrow), shortest.get(arrow.source) ?? Infinity));
  const routed = arrows.filter((arrow) => span(arrow) <= Math.max(LONGEST_ROUTED, shortest.get(arrow.source) ?? 0));

  // dagre keeps nodes in plain objects, so it is given numbers in place of users' ids.
  const numbers = new Map([...sizes.keys()].map((key, number) => [key, `n${number}`]));
  const idOf = (key: string) => numbers.get(key) ?? "";
  const graph = new dagre.graphlib.Graph();
  const ranker = sizes.size > LARGEST_FOR_SIMPLEX ? "tight-tree" : "network-simplex";
  graph.setGraph({ rankdir: "LR", ranker, ranksep: COLUMN_GAP, nodesep: ROW_GAP, edgesep: 12 });
  for (const [key, size] of sizes) graph.setNode(idOf(key), { ...size });
  for (const { source, target, kind } of routed) {
    if (source !== target) graph.setEdge(idOf(source), idOf(target), { weight: kind === "rows" ? 2 : 1 });
  }
  dagre.layout(graph);

  const boxes = new Map<string, Box>();
  for (const [key, size] of sizes) {
    const centre: Point = graph.node(idOf(key));
    boxes.set(key, { x: centre.x - size.width / 2, y: centre.y - size.height / 2, ...size });
  }
  const routes = new Map<string, Point[]>();
  for (const arrow of routed) {
    // The points alternate between the gaps and the columns that the arrow crosses, and those in the gaps bend it.
    const points: Point[] = graph.edge(idOf(arrow.source), idOf(arrow.target))?.points ?? [];
    const route = points.slice(1, -1).flatMap((point, index, all) => {
      const [before, after] = [all[index - 1], all[index + 1]];
      if (index % 2 === 0 || !before || !after) return [];
      return [before.x + COLUMN_GAP / 2, after.x - COLUMN_GAP / 2].map((x) => ({ x, y: point.y }));
    });
    if (route.length && span(arrow) > 0) routes.set(arrowKey(arrow), route);
  }
  const { width = 0, height = 0 }: Partial<Size> = graph.graph();
  return { boxes, routes, inner: new Map(), width, height };
}

function byColumn({ sizes }: Part, columns: Map<string, number>): Layout {
  const layout = emptyLayout();
  const grouped = Map.groupBy(sizes, ([key]) => columns.get(key) ?? 0);
  for (const [, steps] of [...grouped].sort(([one], [other]) => one - other)) {
    const corner = { x: layout.width && layout.width + COLUMN_GAP, y: 0 };
    for (const [key, size] of steps) {
      layout.boxes.set(key, { ...corner, ...size });
      layout.width = Math.max(layout.width, corner.x + size.width);
      layout.height = Math.max(layout.height, corner.y + size.height);
      corner.y += size.height + ROW_GAP;
    }
  }
  return layout;
}

const emptyLayout = (): Layout => ({ boxes: new Map(), routes: new Map(), inner: new Map(), width: 0, height: 0 });

function shifted(layout: Layout, by: Point): Layout {
  const move = <P extends Point>(point: P): P => ({ ...point, x: point.x + by.x, y: point.y + by.y });
  const boxes = new Map([...layout.boxes].map(([key, box]) => [key, move(box)]));
  const routes = new Map([...layout.routes].map(([key, points]) => [key, points.map(move)]));
  return { ...layout, boxes, routes };
}

/** Stack the parts in the file's order, in as many stacks as give the whole the shape of a screen. */
function pack(parts: Layout[]): Layout {
  const area = parts.reduce((sum, part) => sum + (part.width + COLUMN_GAP) * (part.height + PART_GAP), 0);
  const tallest = Math.max(SCREEN_HEIGHT, Math.sqrt(area / SCREEN_ASPECT), ...parts.map((part) => part.height));
  const whole = emptyLayout();
  let corner = { x: 0, y: 0 };
  for (const part of parts) {
    if (corner.y && corner.y + part.height > tallest) corner = { x: whole.width + COLUMN_GAP, y: 0 };
    const { boxes, routes } = shifted(part, corner);
    for (const [key, box] of boxes) whole.boxes.set(key, box);
    for (const [key, route] of routes) whole.routes.set(key, route);
    whole.width = Math.max(whole.width, corner.x + part.width);
    whole.height = Math.max(whole.height, corner.y + part.height);
    corner.y += part.height + PART_GAP;
  }
  return whole;
}

const overlap = (one: Box, other: Box) =>
  one.x < other.x + other.width &&
  other.x < one.x + one.width &&
  one.y < other.y + other.height &&
  other.y < one.y + one.height;

/** Keep the places that a person set. Another step goes beside one that leads to it, or else below the rest. */
function placedByHand(automatic: Layout, arrows: Arrow[], positions: Positions): Layout {
  const boxes = new Map<string, Box>();
  const incoming = Map.groupBy(arrows, (arrow) => arrow.target);
  for (const [key, box] of automatic.boxes) {
    if (Object.hasOwn(positions, key)) boxes.set(key, { ...box, ...positions[key] });
  }
  makeRoom(boxes, automatic.inner.keys());
  const left = Math.min(...[...boxes.values()].map((box) => box.x));
  const others = [...automatic.boxes].filter(([key]) => !boxes.has(key)).sort(([, one], [, other]) => one.x - other.x);
  for (const [key, size] of others) {
    const placed = [...boxes.values()].sort((one, other) => one.y - other.y);
    const before = (incoming.get(key) ?? []).flatMap((arrow) => boxes.get(arrow.source) ?? []);
    const box = before[0]
      ? { ...size, x: Math.max(...before.map((each) => each.x + each.width)) + COLUMN_GAP, y: before[0].y }
      : { ...size, x: left, y: Math.max(...placed.map((each) => each.y + each.height)) + PART_GAP };
    for (const other of placed) if (overlap(box, other)) box.y = other.y + other.height + ROW_GAP;
    boxes.set(key, box);
  }
  return { ...automatic, boxes, routes: new Map() };
}

/** A person placed these steps folded, so the steps to their right and below them move aside while they are open. */
function makeRoom(boxes: Map<string, Box>, unfolded: Iterable<string>): void {
  for (const key of unfolded) {
    const open = boxes.get(key);
    if (!open) continue;
    for (const other of boxes.values()) {
      if (other === open) continue;
      if (other.x >= open.x + NARROWEST) other.x += open.width - NARROWEST;
      else if (other.y > open.y) other.y += open.height - STEP_HEIGHT;
    }
  }
}
