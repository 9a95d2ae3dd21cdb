/** This module lays out one connected part of a graph in columns, from left to right, with dagre. */

import dagre from "@dagrejs/dagre";
import { type Arrow, arrowKey, type Point } from "./graph.ts";

export const STEP_HEIGHT = 68;
export const COLUMN_GAP = 44;
export const ROW_GAP = 20;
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

export type Sizes = Map<string, Size>;

export interface Part {
  sizes: Sizes;
  arrows: Arrow[];
}

export function inColumns(part: Part): Layout {
  const columns = columnsOf(part);
  return part.arrows.length && part.sizes.size <= LARGEST_FOR_DAGRE ? byDagre(part, columns) : byColumn(part, columns);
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

/**
 * Group the steps into the rows that dagre places. Most rows are one step. But a step that waits for others shares
 * its row with the plain chain of steps that gives it rows, since dagre would pull the two apart.
 */
function rowsOf({ sizes, arrows }: Part): string[][] {
  const outgoing = Map.groupBy(arrows, (arrow) => arrow.source);
  const incoming = Map.groupBy(arrows, (arrow) => arrow.target);
  function chainTo(key: string): string[] {
    const chain = [key];
    let inputs = (incoming.get(key) ?? []).filter(({ kind }) => kind === "rows");
    if (inputs.length === (incoming.get(key)?.length ?? 0)) return chain;
    for (let [input] = inputs; input; [input] = inputs) {
      const isPlain = inputs.length === 1 && input.kind === "rows" && outgoing.get(input.source)?.length === 1;
      if (!isPlain || chain.includes(input.source)) return [key];
      chain.unshift(input.source);
      inputs = incoming.get(input.source) ?? [];
    }
    return chain;
  }
  const chains = [...sizes.keys()].map(chainTo);
  const chained = new Set(chains.flatMap((chain) => chain.slice(0, -1)));
  return chains.filter((chain) => !chained.has(chain.at(-1) ?? ""));
}

function byDagre(part: Part, columns: Map<string, number>): Layout {
  const { sizes, arrows } = part;
  const span = (arrow: Arrow) => (columns.get(arrow.target) ?? 0) - (columns.get(arrow.source) ?? 0);
  const shortest = new Map<string, number>();
  for (const arrow of arrows) shortest.set(arrow.source, Math.min(span(arrow), shortest.get(arrow.source) ?? Infinity));

  // dagre keeps its nodes in plain objects, so it is given numbers in place of users' ids.
  const rows = rowsOf(part);
  const nodes = new Map(rows.flatMap((row, number) => row.map((key) => [key, `n${number}`])));
  const nodeOf = (key: string) => nodes.get(key) ?? "";
  const routed = arrows
    .filter((arrow) => nodeOf(arrow.source) !== nodeOf(arrow.target))
    .filter((arrow) => span(arrow) <= Math.max(LONGEST_ROUTED, shortest.get(arrow.source) ?? 0));
  const graph = new dagre.graphlib.Graph();
  const ranker = rows.length > LARGEST_FOR_SIMPLEX ? "tight-tree" : "network-simplex";
  graph.setGraph({ rankdir: "LR", ranker, ranksep: COLUMN_GAP, nodesep: ROW_GAP, edgesep: 12 });
  for (const [number, row] of rows.entries()) {
    const own = row.flatMap((key) => sizes.get(key) ?? []);
    const width = own.reduce((sum, size) => sum + size.width + COLUMN_GAP, -COLUMN_GAP);
    graph.setNode(`n${number}`, { width, height: Math.max(...own.map((size) => size.height)) });
  }
  for (const { source, target, kind } of routed) {
    graph.setEdge(nodeOf(source), nodeOf(target), { weight: kind === "rows" ? 2 : 1 });
  }
  dagre.layout(graph);

  // dagre gives each node's centre. The nodes of a column share its x, and the widest sets the column's edges.
  const centreOf = (key: string): Box => graph.node(nodeOf(key));
  const widest = new Map<number, number>();
  for (const { x, width } of [...sizes.keys()].map(centreOf)) widest.set(x, Math.max(width, widest.get(x) ?? 0));
  const edgeOf = (x: number, side: 1 | -1) => x + (side * (widest.get(x) ?? 0)) / 2;
  const boxes = new Map<string, Box>();
  for (const row of rows) {
    const centre = centreOf(row[0] ?? "");
    const corner = { x: edgeOf(centre.x, -1), y: centre.y - centre.height / 2 };
    for (const key of row) {
      const size = sizes.get(key) ?? centre;
      boxes.set(key, { ...corner, ...size });
      corner.x += size.width + COLUMN_GAP;
    }
  }

  /** An arrow bends only in the gaps between columns, so that it crosses no step. */
  function routeOf(arrow: Arrow): Point[] {
    const [from, to] = [boxes.get(arrow.source), boxes.get(arrow.target)];
    if (!from || !to || to.x < from.x) return [];
    const [leaves, enters] = [edgeOf(centreOf(arrow.source).x, 1), edgeOf(centreOf(arrow.target).x, -1)];
    const isNarrow = leaves > from.x + from.width + COLUMN_GAP;
    const points: Point[] = graph.edge(nodeOf(arrow.source), nodeOf(arrow.target)).points;
    const crossed = points.slice(1, -1).filter(({ x }) => widest.has(x));
    const beside = from.y > to.y ? to.y + to.height + ROW_GAP / 2 : to.y - ROW_GAP / 2;
    return [
      ...(isNarrow ? [{ x: leaves, y: from.y + STEP_HEIGHT / 2 }] : []),
      ...crossed.flatMap(({ x, y }) => [edgeOf(x, -1), edgeOf(x, 1)].map((edge) => ({ x: edge, y }))),
      ...(to.x > enters ? [enters, to.x - COLUMN_GAP].map((x) => ({ x, y: beside })) : []),
    ];
  }
  const routes = new Map(routed.map((arrow) => [arrowKey(arrow), routeOf(arrow)]));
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

export const emptyLayout = (): Layout => ({
  boxes: new Map(),
  routes: new Map(),
  inner: new Map(),
  width: 0,
  height: 0,
});
