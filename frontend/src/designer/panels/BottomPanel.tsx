import { type PointerEvent, useState } from "react";
import { ErrorBoundary } from "../../shared/ErrorBoundary.tsx";
import { Icon, IconButton } from "../../shared/Icon.tsx";
import type { Fault, RunView } from "../api.ts";
import { type PanelName, useEditor, useJobState } from "../context.ts";
import { faultText } from "../model/drawing.ts";
import { Tabs } from "../Tabs.tsx";
import { Columns } from "./Columns.tsx";
import { RowsPreview, SqlPreview } from "./Previews.tsx";
import { RunPanel } from "./RunPanel.tsx";

const PANELS: PanelName[] = ["Columns", "Rows", "SQL", "Faults", "Run"];
const LEAST_HEIGHT = 120;

interface BottomPanelProps {
  /** This is null while the panel is folded away. */
  panel: PanelName | null;
  onChange(panel: PanelName | null): void;
  /** This is the key of the chosen step, which may be in a child job. */
  chosen: string | undefined;
  run: RunView | undefined;
  onFault(fault: Fault): void;
}

export function BottomPanel({ panel, onChange, chosen, run, onFault }: BottomPanelProps) {
  const { faults } = useEditor();
  const document = useJobState((state) => state.document);
  const steps = useJobState((state) => state.steps);
  const step = steps.find(({ key }) => key === chosen);
  const [height, setHeight] = useState(() => Math.round(innerHeight / 3));

  function resize(event: PointerEvent) {
    if (!event.currentTarget.hasPointerCapture(event.pointerId)) return;
    setHeight(Math.max(LEAST_HEIGHT, Math.min(innerHeight - event.clientY, innerHeight - 1.5 * LEAST_HEIGHT)));
  }

  function content() {
    if (panel === "Faults") return <FaultList faults={faults} onChoose={onFault} />;
    if (panel === "Run") return <RunPanel run={run} step={chosen} />;
    if (chosen && panel === "Rows") return <RowsPreview key={chosen} step={chosen} />;
    if (chosen && panel === "SQL") return <SqlPreview key={chosen} step={chosen} />;
    if (document && step) return <Columns key={chosen} document={document} step={step} />;
    return <p className="empty">Choose a step to see its {panel === "SQL" ? panel : panel?.toLowerCase()}.</p>;
  }

  return (
    <section className="bottom-panel" style={panel ? { height } : undefined}>
      {panel && (
        <div
          className="resizer"
          onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
          onPointerMove={resize}
        />
      )}
      <header>
        <Tabs<PanelName>
          names={PANELS}
          chosen={panel}
          onChoose={onChange}
          counts={{ Faults: faults.filter((fault) => !fault.is_warning).length || faults.length }}
        />
        {chosen && panel !== "Faults" && <span className="chip">{chosen}</span>}
        <span className="end">
          <IconButton
            icon={panel ? "chevron-down" : "chevron-up"}
            label={panel ? "Hide the panel" : "Show the panel"}
            onClick={() => onChange(panel ? null : "Columns")}
          />
        </span>
      </header>
      {panel && (
        <div className="panel" role="tabpanel" aria-label={panel}>
          <ErrorBoundary retryOn={[panel, chosen, document, run]}>{content()}</ErrorBoundary>
        </div>
      )}
    </section>
  );
}

function FaultList({ faults, onChoose }: { faults: Fault[]; onChoose(fault: Fault): void }) {
  if (!faults.length) return <p className="empty">No faults.</p>;
  const distinct = new Map(faults.map((fault) => [JSON.stringify(fault), fault]));
  return [...distinct].map(([key, fault]) => (
    <button
      type="button"
      key={key}
      className={`fault ${fault.is_warning ? "warned" : "failed"}`}
      onClick={() => onChoose(fault)}
    >
      <Icon name={fault.is_warning ? "triangle-alert" : "circle-alert"} size={14} />
      <strong>{fault.step ?? "job"}</strong>
      <span>{faultText(fault)}</span>
      {fault.line && <span className="muted end">line {fault.line}</span>}
    </button>
  ));
}
