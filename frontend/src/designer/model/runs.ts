/** These functions say how a job's latest run stands. */

import type { RunView } from "../api.ts";

/** A run that the scheduler or the command line started is under way too, although it is not live in this designer. */
export const isUnderWay = (run: RunView) => run.is_live || run.status === "RUNNING";

const hasWarning = ({ status, graph }: RunView) =>
  status === "COMPLETE" && graph?.steps.some(({ state }) => state === "warned");

/** Return the class that colours the run. */
export function toneOfRun(run: RunView): string {
  const { is_live, status, message } = run;
  if (is_live) return "running";
  if (status === null) return message ? "failed" : "idle";
  return status.includes("behind") || hasWarning(run) ? "warned" : status.toLowerCase();
}

/** Return a few words about the run, or none if the job has never been started. */
export function statusOfRun(run: RunView): string {
  const { is_live, id, status, message } = run;
  if (hasWarning(run)) return `Run ${id} · complete, with failed tests`;
  if (id !== null) return `Run ${id} · ${status?.toLowerCase()}`;
  if (is_live) return "Starting";
  if (status) return "Stopped";
  return message ? "Refused" : "";
}
