import { useMemo, useState } from "react";
import { Canvas } from "../canvas/Canvas.tsx";
import { allSteps, failedStep, type Graph, type Positions } from "../canvas/graph.ts";
import { go, usePage } from "./navigation.ts";
import { useJson } from "./requests.ts";
import { StepPanel } from "./StepPanel.tsx";

/** These are the `data-` attributes of the element in which the canvas stands. */
export interface PageCanvasProps {
  graph?: string;
  /** This is the address of a step's report. It is missing in a comparison, and for those who may not see tasks. */
  report?: string;
  run?: string;
  /** This is the address of the job's overview. */
  runs?: string;
  /** This changes whenever the run has moved. */
  revision?: string;
  visit: number;
}

export function PageCanvas({ graph: address = "", report, run, runs, revision = "", visit }: PageCanvasProps) {
  const view = usePage((page) => page.view);
  const { value, error, address: answered } = useJson<{ graph: Graph; positions: Positions }>(address, revision);

  // The failed step is chosen once for each visit, since a failure that comes later must not move the canvas.
  const [opening, setOpening] = useState<{ visit: number; step?: string }>();
  if (value && answered === address && opening?.visit !== visit) {
    setOpening({ visit, step: failedStep(value.graph)?.key });
  }
  const keys = useMemo(() => new Set(value && allSteps(value.graph).map(({ step }) => step.key)), [value]);
  const step = view.step ?? opening?.step ?? "";
  // A loop may have more items than the canvas draws, so its panel can be wanted for a key that is not there.
  const isKnown = keys.has(step) || keys.has(step.replace(/\[.*/s, ""));
  const selected = useMemo(() => (keys.has(step) ? [step] : []), [keys, step]);
  if (!value || !opening) return <p className="empty">{error}</p>;

  /** The address names the run too, so that a link shows the same later on, and a new run leaves the panel alone. */
  function choose(key: string, task?: string, how?: "replace") {
    const { step: _step, task: _task, ...rest } = usePage.getState().view;
    go({ ...rest, ...(run && key && !rest.dag_run && { run }), step: key, ...(task && { task }) }, how);
  }

  // A click on another step unselects the first and selects the second apart, which must make one entry in the history.
  let wanted: string | undefined;
  function select([key = ""]: string[]) {
    if (wanted === undefined) queueMicrotask(settle);
    wanted = key;
  }
  function settle() {
    const key = wanted ?? "";
    wanted = undefined;
    if (key !== step) choose(key);
    if (!runs) showDifference(key);
  }

  const query = new URLSearchParams({ id: step, ...(view.task && { task: view.task }) });
  const aside = report && isKnown && (
    <StepPanel
      address={`${report}${report.includes("?") ? "&" : "?"}${query}`}
      revision={revision}
      linkToRun={(id) => `${runs}?run=${id}`}
      onChooseTask={(task) => choose(step, task)}
      onClose={() => choose("")}
      onUse={() => view.step === undefined && choose(step, undefined, "replace")}
    />
  );
  return <Canvas graph={value.graph} positions={value.positions} selected={selected} onSelect={select} aside={aside} />;
}

function showDifference(key: string) {
  const differences = [...document.querySelectorAll<HTMLElement>(".difference")];
  differences.find(({ dataset }) => dataset.of === key)?.scrollIntoView({ block: "nearest", behavior: "smooth" });
}
