import assert from "node:assert/strict";
import { beforeEach, mock, test } from "node:test";
import { ApiError, api, CHANGED_ON_DISK } from "../src/designer/api.ts";
import { add, copied, cut, drawArrow, paste, removeArrow } from "../src/designer/model/commands.ts";
import { draftKey, hasDraftAtRisk, hasStoredDraft } from "../src/designer/model/drafts.ts";
import { isUnsaved, OpenJob } from "../src/designer/model/OpenJob.ts";
import { SCHEMA } from "./files.ts";

const jobWith = (steps: string) => `<job><steps>${steps}</steps></job>`;
const FIRST = jobWith('<sql id="first"/>');
const MINE = jobWith('<sql id="mine"/>');
const THEIRS = jobWith('<sql id="theirs"/>');

function storage() {
  const items = new Map<string, string>();
  return {
    getItem: (key: string) => items.get(key) ?? null,
    setItem: (key: string, value: string) => items.set(key, value),
    removeItem: (key: string) => items.delete(key),
  };
}

const install = (name: string, get: () => unknown) =>
  Object.defineProperty(globalThis, name, { get, configurable: true });

// The file's text serves as its revision.
let disk: string | null;
const file = async () => ({ text: disk ?? "", revision: disk ?? "", positions: {}, used_ids: ["sql_7"] });
api.open = file;
api.revision = async () => ({ revision: disk });
api.save = async ({ text, revision }) => {
  if (revision !== disk) throw new ApiError("changed on disk", CHANGED_ON_DISK);
  disk = text;
  return file();
};

beforeEach(() => {
  disk = FIRST;
  for (const name of ["sessionStorage", "localStorage"]) {
    const empty = storage();
    install(name, () => empty);
  }
});

const open = () => OpenJob.open("dags", "J.xml", SCHEMA);

async function edited() {
  const job = await open();
  job.replace({ text: MINE });
  return job;
}

test("a draft is there when the job is opened again, until it is saved", async () => {
  await edited();
  const job = await open();
  assert.equal(job.present.text, MINE);
  await job.save();
  assert.deepEqual([disk, hasStoredDraft("dags", "J.xml")], [MINE, false]);
});

test("a file that changed under a draft is overwritten only on request, and only as it was seen", async () => {
  await edited();
  disk = THEIRS;
  const job = await open();
  await assert.rejects(job.save(), /changed on disk/);
  disk = `${THEIRS} `;
  await assert.rejects(job.save(true), /changed on disk/);
  await job.save(true);
  assert.deepEqual([disk, job.state.conflict], [MINE, null]);
});

test("a job without edits follows its file, and undo does not lead back", async () => {
  const job = await edited();
  await job.save();
  disk = THEIRS;
  await job.followDisk();
  job.undo();
  assert.deepEqual([job.present.text, isUnsaved(job.state)], [THEIRS, false]);
});

test("a draft outlives its file", async () => {
  await edited();
  disk = null;
  const job = await open();
  assert.deepEqual(job.state.conflict, { revision: null });
  await job.save(true);
  assert.equal(disk, MINE);
});

test("a damaged draft does not keep the job from opening", async () => {
  for (const damaged of ["{", "null", "{}"]) {
    localStorage.setItem(draftKey("dags", "J.xml"), damaged);
    assert.equal((await open()).present.text, FIRST);
  }
});

test("a draft that the browser refuses lasts as long as the page", async () => {
  for (const name of ["sessionStorage", "localStorage"]) install(name, () => assert.fail("blocked"));
  await edited();
  const job = await open();
  assert.deepEqual([job.present.text, job.state.isAtRisk, hasDraftAtRisk()], [MINE, true, true]);
  await job.save();
  assert.equal(hasDraftAtRisk(), false);
});

test("a new step follows all the chosen ones that it can, however many there are", async () => {
  const ids = Array.from({ length: 1000 }, (_, number) => `t${number}`);
  disk = jobWith(`${ids.map((id) => `<table id="${id}"/>`).join("")}<sql id="s"/>`);
  const job = await open();
  for (const tag of ["union", "target", "sql"]) add(job, { tag }, { beside: [...ids, "s"] });
  add(job, { tag: "target" }, { beside: [] });
  add(job, { tag: "table" }, { beside: ["target_2"] });
  const added = [
    `<union id="union_1" from="${ids.join(" ")}"/>`,
    '<target id="target_1" from="t999"/><sql id="sql_1" after="s"/>',
    '<target id="target_2" from="table_1"/><table id="table_1"/>',
  ];
  assert.ok(job.present.text.includes(added.join("")));
});

test("a pasted step is renamed if its id differs from another's only by its case", async () => {
  const renameSteps = mock.method(api, "renameSteps", async () => ({ text: jobWith('<sql id="FIRST_2"/>') }));
  const job = await open();
  await paste(job, '<sql id="FIRST"/>');
  assert.deepEqual(renameSteps.mock.calls[0]?.arguments[0]?.ids, { FIRST: "FIRST_2" });
  assert.deepEqual(job.present.selected, ["FIRST_2"]);
});

test("undoing the choice of the changed file brings the conflict back", async () => {
  const job = await edited();
  disk = THEIRS;
  await job.revert();
  job.undo();
  await job.followDisk();
  assert.deepEqual([job.present.text, job.state.conflict], [MINE, { revision: THEIRS }]);
  await assert.rejects(job.save(), /changed on disk/);
});

test("closing a tab is a risk once another tab has taken the place of its draft", async () => {
  await edited();
  assert.equal(hasDraftAtRisk(), false);
  localStorage.removeItem(draftKey("dags", "J.xml"));
  assert.equal(hasDraftAtRisk(), true);
});

test("a new step gets no id that has a history", async () => {
  const job = await open();
  add(job, { tag: "sql", id: "sql_7" }, { beside: [] });
  assert.deepEqual(job.present.selected, ["sql_2"]);
});

test("a step that is cut and pasted comes back with its history and all its arrows", async () => {
  const [moved, others] = ['<sql id="a" formerly="z" after="c"/>', '<sql id="b" onFailure="a"/><sql id="c"/>'];
  disk = jobWith(moved + others);
  const job = await open();
  job.select(["a"]);
  const text = copied(job);
  cut(job);
  await paste(job, text);
  assert.equal(job.present.text, jobWith(others + moved));
});

test("an input that replaces another takes its place", async () => {
  disk = jobWith('<table id="a"/><table id="b"/><table id="c"/><table id="d"/><union id="u" from="a, b"/>');
  const job = await open();
  removeArrow(job, { source: "a", target: "u", kind: "rows" });
  add(job, { tag: "sql" }, { beside: [] });
  for (const source of ["c", "d"]) drawArrow(job, source, "u", false);
  assert.match(job.present.text, /from="c b d"/);
});
