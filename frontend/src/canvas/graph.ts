/** These types describe what the canvas draws. `ui/diagram.py` writes them for a run, and the designer for a draft. */

export type ArrowKind = "rows" | "after" | "failure" | "inferred";

export interface Arrow {
  source: string;
  target: string;
  kind: ArrowKind;
}

/** A step that completed is "warned" if one of its tests failed, or put rows in quarantine. */
export type StepState = "idle" | "disabled" | "running" | "complete" | "warned" | "skipped" | "failed" | "terminated";

export type Change = "added" | "removed" | "changed";

export interface GraphStep {
  /** The key is unique in the whole graph: `load`, `child.load` in a child job, or `loop[3]` for a loop's item. */
  key: string;
  name: string;
  tag: string;
  /** This is the table, file or job that the step is about, if it has one. */
  subject: string;
  /** This is the name of a Lucide icon, such as `git-merge`. */
  icon: string;
  group: StepGroup;
  gives_rows: boolean;
  state: StepState;
  /** This is one short line, such as "1,765 rows · 0.35 s". */
  result: string;
  /** These are the keys of the tasks that execute the step. A step that gives rows is compiled into others' tasks. */
  tasks: string[];
  change: Change | null;
  /** This holds a child job's steps or a loop's items, which the canvas can unfold. */
  inner: Graph | null;
}

export type StepGroup = "source" | "transform" | "load" | "script" | "test" | "control";

export interface Graph {
  steps: GraphStep[];
  arrows: Arrow[];
}

export interface Point {
  x: number;
  y: number;
}

/** These are the places that a person gave to steps, by key. Without any, the layout is automatic. */
export type Positions = Record<string, Point>;
