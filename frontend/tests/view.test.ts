import assert from "node:assert/strict";
import { test } from "node:test";
import { linesOf } from "../src/airflow/logs.ts";
import { fragmentOf, pageAddress, type View, viewOfFragment } from "../src/airflow/view.ts";

const BASE = "/eltmaestro/dags/ORDERS";

test("a view comes back from its fragment, in the DAG's tab and in a run's", () => {
  const views: View[] = [
    {},
    { dag_run: "a+b" },
    { section: "tests", run: "3" },
    { step: "loop[a&b=#c]" },
    { step: "" },
  ];
  for (const entry of views.slice(0, 2)) {
    for (const view of views) {
      const restored = viewOfFragment(fragmentOf(view, entry), entry);
      assert.equal(pageAddress(restored, BASE), pageAddress(view, BASE));
      assert.equal(restored.step, view.step);
    }
  }
});

test("a mangled link leads to no other path", () => {
  assert.equal(pageAddress(viewOfFragment("#section=../OTHER&run=3", {}), BASE), `${BASE}?run=3`);
});

test("a log's times are read as UTC unless they have an offset", () => {
  const content = [{ event: "a", timestamp: "2026-03-01T10:00:00" }, { timestamp: "2026-03-01T10:00:00+02:00" }, "b"];
  const times = linesOf({ content: ["::group::x", ...content] }).map((line) => line.time);
  assert.deepEqual(times, ["2026-03-01T10:00:00Z", "2026-03-01T10:00:00+02:00", null]);
});
