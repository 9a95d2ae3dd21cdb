import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import type { Layout } from "../src/canvas/columns.ts";
import type { Graph, GraphStep } from "../src/canvas/graph.ts";
import { layOut } from "../src/canvas/layout.ts";
import "./files.ts";

const stepOf = (key: string, inner: Graph | null = null): GraphStep => ({
  key,
  name: key,
  tag: "sql",
  subject: "",
  icon: "box",
  group: "script",
  gives_rows: false,
  state: "idle",
  result: "",
  tasks: [],
  change: null,
  inner,
});

function graphOf(count: number, pairs: number[][], prefix = "s"): Graph {
  const steps = Array.from({ length: count }, (_, number) => stepOf(`${prefix}${number}`));
  return {
    steps,
    arrows: pairs.map(([from, to]) => ({
      source: `${prefix}${from}`,
      target: `${prefix}${to}`,
      kind: (from ?? 0) % 3 ? "rows" : "after",
    })),
  };
}

function assertNoneOverlap({ boxes }: Layout) {
  const all = [...boxes];
  for (const [number, [key, one]] of all.entries()) {
    assert.ok(Number.isFinite(one.x + one.y));
    for (const [otherKey, other] of all.slice(0, number)) {
      const isApart = (start: "x" | "y", length: "width" | "height") =>
        one[start] + one[length] <= other[start] || other[start] + other[length] <= one[start];
      assert.ok(isApart("x", "width") || isApart("y", "height"), `${key} overlaps ${otherKey}`);
    }
  }
}

const pairs = fc.array(fc.tuple(fc.nat(11), fc.nat(11)), { maxLength: 20 });

test("steps never overlap and arrows point right, also around an unfolded child", () => {
  fc.assert(
    fc.property(pairs, (chosen) => {
      const forward = chosen.filter(([from, to]) => from < to);
      const graph = graphOf(12, forward);
      graph.steps[3] = stepOf("s3", graphOf(12, forward, "s3.s"));
      const layout = layOut(graph, new Set(["s3"]));
      assertNoneOverlap(layout);
      for (const { source, target } of graph.arrows) {
        const [from, to] = [layout.boxes.get(source), layout.boxes.get(target)];
        assert.ok(from && to && from.x + from.width < to.x);
      }
    }),
    { numRuns: 40 },
  );
});

test("a faulty job is laid out too, with its circles and its arrows from nowhere", () => {
  fc.assert(
    fc.property(pairs, (chosen) => assertNoneOverlap(layOut(graphOf(10, chosen), new Set()))),
    { numRuns: 40 },
  );
});

test("a person's positions are kept, and new steps find room among them", () => {
  const positions = { s0: { x: 500, y: 40 }, s1: { x: 720, y: 40 } };
  const layout = layOut(
    graphOf(5, [
      [0, 1],
      [0, 2],
      [2, 3],
    ]),
    new Set(),
    positions,
  );
  assertNoneOverlap(layout);
  assert.deepEqual([layout.boxes.get("s0")?.x, layout.boxes.get("s1")?.x, layout.boxes.get("s2")?.x], [500, 720, 720]);
});

test("an id that every object has as a property is a step like any other", () => {
  const graph: Graph = {
    steps: [stepOf("constructor"), stepOf("b")],
    arrows: [{ source: "constructor", target: "b", kind: "rows" }],
  };
  for (const positions of [{}, { b: { x: 0, y: 0 } }] as const)
    assertNoneOverlap(layOut(graph, new Set(), positions as never));
});

test("chains are laid out up to the longest that a job may have", () => {
  for (const count of [1200, 5000]) {
    const chain = Array.from({ length: count - 1 }, (_, number) => [number, number + 1]);
    assert.equal(layOut(graphOf(count, chain), new Set()).boxes.size, count);
  }
});
