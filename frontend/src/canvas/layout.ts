/** This module places a graph's steps. Each connected part is laid out by itself, and the parts are packed. */

import {
  type Box,
  COLUMN_GAP,
  emptyLayout,
  inColumns,
  type Layout,
  type Part,
  ROW_GAP,
  type Sizes,
  STEP_HEIGHT,
} from "./columns.ts";
import type { Arrow, Graph, GraphStep, Point, Positions } from "./graph.ts";

const NARROWEST = 176;
const WIDEST = 800;
const WIDEST_FOR_SUBJECT = 272;
const PART_GAP = 28;
const INNER_MARGIN = 18;
const SCREEN_HEIGHT = 640;
const SCREEN_ASPECT = 1.7;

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

/** A step is as wide as its name needs. Widths are rounded up, so that typing seldom moves the other steps. */
function widthOf(step: GraphStep): number {
  const letters = (text: string) =>
    [...text].reduce((sum, letter) => sum + (letter > "\u2e80" ? 1.8 : /[A-Zmw]/.test(letter) ? 1.35 : 1), 0);
  const forName = letters(step.name) * 7.9 + (step.inner ? 100 : 66);
  const forSubject = Math.min(letters(step.subject) * 6.3 + 62, WIDEST_FOR_SUBJECT);
  return Math.min(Math.ceil(Math.max(NARROWEST, forName, forSubject) / 16) * 16, WIDEST);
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
const MOST_REMEMBERED_STEPS = 50_000;
let rememberedSteps = 0;

function layOutPart(part: Part): Layout {
  const signature = JSON.stringify([[...part.sizes], part.arrows]);
  let layout = laidOut.get(signature);
  if (!layout) {
    layout = inColumns(part);
    if (rememberedSteps > MOST_REMEMBERED_STEPS) {
      laidOut.clear();
      rememberedSteps = 0;
    }
    rememberedSteps += part.sizes.size;
    laidOut.set(signature, layout);
  }
  return layout;
}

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
  const fromTheTop = [...boxes.values()].sort((one, other) => one.y - other.y);
  let bottom = Math.max(...fromTheTop.map((box) => box.y + box.height));
  for (const [key, size] of others) {
    const before = (incoming.get(key) ?? []).flatMap((arrow) => boxes.get(arrow.source) ?? []);
    const box = before[0]
      ? { ...size, x: Math.max(...before.map((each) => each.x + each.width)) + COLUMN_GAP, y: before[0].y }
      : { ...size, x: left, y: bottom + PART_GAP };
    for (const other of fromTheTop) if (overlap(box, other)) box.y = other.y + other.height + ROW_GAP;
    boxes.set(key, box);
    fromTheTop.splice(fromTheTop.findLastIndex((other) => other.y <= box.y) + 1, 0, box);
    bottom = Math.max(bottom, box.y + box.height);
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
