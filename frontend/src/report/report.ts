/** These types describe what one run did in one step. `ui/step_report.py` writes them. */

import type { StepState } from "../canvas/graph.ts";

export interface Column {
  name: string;
  type: string;
}

export interface ExecutedStatement {
  text: string;
  language: "sql" | "shell";
  failed: boolean;
}

export interface StepReport {
  key: string;
  name: string;
  tag: string;
  state: StepState;
  result: string;
  /** This is the error, or the note that the step left. */
  message: string;
  /** The report is of this task. It differs from `key` if the step is compiled into another. */
  task: string | null;
  /** These are the tasks or items among which a reader can choose. It is empty if there is only one. */
  tasks: { key: string; name: string; state: StepState }[];
  statements: ExecutedStatement[];
  variables: { name: string; value: string; origin: string }[];
  columns: Column[];
  tests: { name: string; verdict: string; passed: boolean; detail: string }[];
  child_runs: { id: number; state: StepState }[];
  /** This is the step's XML, or null for a reader who may not see code. */
  definition: string | null;
}

export interface LogLine {
  /** This is an ISO 8601 time with its offset, or null. */
  time: string | null;
  level: string;
  text: string;
}
