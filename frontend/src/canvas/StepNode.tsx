import { Handle, type Node, type NodeHandle, type NodeProps, Position } from "@xyflow/react";
import { createContext, memo, use } from "react";
import { Icon } from "../shared/Icon.tsx";
import { counted } from "../shared/words.ts";
import { type Size, STEP_HEIGHT } from "./columns.ts";
import type { ArrowKind, GraphStep, StepState } from "./graph.ts";

export type FlowStep = Node<{ step: GraphStep; isUnfolded: boolean }, "step">;

export const ToggleFold = createContext((_key: string) => {});

export const STATE_ICONS: Partial<Record<StepState, string>> = {
  running: "loader-circle",
  complete: "check",
  warned: "triangle-alert",
  skipped: "skip-forward",
  failed: "x",
  terminated: "octagon-x",
  disabled: "ban",
};

const MIDDLE = STEP_HEIGHT / 2;
const FAILURE_LEVEL = STEP_HEIGHT - 11;

/** React Flow is told where arrows attach, so that it can draw those of steps that are out of view. */
export const handlesOf = ({ width }: Size): NodeHandle[] => [
  { id: "in", type: "target", position: Position.Left, x: -5, y: MIDDLE - 5, width: 10, height: 10 },
  { id: "out", type: "source", position: Position.Right, x: width - 5, y: MIDDLE - 5, width: 10, height: 10 },
  {
    id: "failure",
    type: "source",
    position: Position.Right,
    x: width - 5,
    y: FAILURE_LEVEL - 5,
    width: 10,
    height: 10,
  },
];

export const handleFor = (kind: ArrowKind) => (kind === "failure" ? "failure" : "out");

/** Return the class that colours the step: its change in a comparison, or else its faults, or else its state. */
export const toneOf = (step: GraphStep) => step.change ?? (step.faults?.length ? "failed" : step.state);

/** The foot of a step has room for few words, and its icon already says that the step is complete. */
const shortResult = ({ result }: GraphStep) => result.replace(/^complete · /, "").replace(/^compiled into /, "in ");

export const StepNode = memo(function StepNode({ data: { step, isUnfolded }, isConnectable }: NodeProps<FlowStep>) {
  const toggleFold = use(ToggleFold);
  const { faults = [], warnings = [] } = step;
  const about = step.subject || step.excerpt;
  const result = step.change ?? (faults.length ? counted(faults.length, "fault") : shortResult(step));
  const icon = step.change ? undefined : faults.length ? "circle-alert" : STATE_ICONS[step.state];
  const shape = `${step.gives_rows ? "gives-rows" : ""} ${isUnfolded ? "unfolded" : ""}`;
  return (
    <div className={`step ${toneOf(step)} ${shape} group-${step.group}`} data-step={step.key}>
      <div className="step-head">
        <span className="tile">
          <Icon name={step.icon} size={16} />
        </span>
        <div className="step-names">
          <strong title={step.name}>{step.name}</strong>
          {about && <span title={about}>{about}</span>}
        </div>
        {step.inner && step.inner.steps.length > 0 && (
          <button
            type="button"
            className="quiet fold nodrag"
            aria-label={`${isUnfolded ? "Fold" : "Unfold"} ${step.name}`}
            aria-expanded={isUnfolded}
            onClick={(event) => {
              event.stopPropagation();
              toggleFold(step.key);
            }}
          >
            {step.inner.steps.length}
            <Icon name={isUnfolded ? "chevron-up" : "chevron-down"} size={13} />
          </button>
        )}
      </div>
      <div className="step-foot" title={[...faults, ...warnings].join("\n") || result}>
        <span className="step-tag">{step.tag}</span>
        {warnings.length > 0 && !faults.length && (
          <span className="step-warning">
            <Icon name="triangle-alert" size={12} />
          </span>
        )}
        {icon && <Icon name={icon} size={12} />}
        <span className="step-result">{result}</span>
      </div>
      <Handle id="in" type="target" position={Position.Left} isConnectable={false} style={{ top: MIDDLE }} />
      <Handle
        id="out"
        type="source"
        position={Position.Right}
        isConnectable={isConnectable}
        style={{ top: MIDDLE }}
        title={step.gives_rows ? "Drag to the step that takes these rows" : "Drag to the step that runs after this one"}
      />
      <Handle
        id="failure"
        type="source"
        position={Position.Right}
        isConnectable={isConnectable && !step.gives_rows}
        className="on-failure"
        style={{ top: FAILURE_LEVEL }}
        title="Drag to the step that runs if this one fails"
      />
    </div>
  );
});
