import { useEffect, useMemo, useState } from "react";
import { Log } from "../report/Log.tsx";
import { ReportView, Section } from "../report/ReportView.tsx";
import type { StepReport } from "../report/report.ts";
import { type AirflowLog, linesOf } from "./logs.ts";
import { useJson } from "./requests.ts";

const LOG_REFRESH_MS = 3000;

/** `ui/canvas_data.py` writes these two. */
interface LogLink {
  title: string;
  source: string;
  page: string;
}

interface PanelData {
  report: StepReport;
  logs: LogLink[];
  no_log: string;
  zone: string;
}

interface StepPanelProps {
  address: string;
  revision: string;
  linkToRun(id: number): string;
  onChooseTask(key: string): void;
  onClose(): void;
  /** A person has begun to read the panel. */
  onUse(): void;
}

export function StepPanel({ address, revision, onUse, ...handlers }: StepPanelProps) {
  const { value, error, address: answered } = useJson<PanelData>(address, revision);
  if (!value) return <p className="empty">{error ?? "Loading…"}</p>;
  const { report, logs, no_log, zone } = value;
  return (
    <div aria-busy={answered !== address} onPointerDown={onUse} onWheel={onUse}>
      <ReportView key={report.key} report={report} {...handlers}>
        {logs.map((link, index) => (
          <TaskLog
            key={link.source}
            {...{ link, zone, revision }}
            startsOpen={index === 0}
            isLive={report.state === "running"}
          />
        ))}
        {no_log && <p className="muted small">{no_log}</p>}
      </ReportView>
    </div>
  );
}

interface LogProps {
  link: LogLink;
  zone: string;
  revision: string;
  isLive: boolean;
}

function TaskLog({ startsOpen, ...props }: LogProps & { startsOpen: boolean }) {
  const [isWanted, setWanted] = useState(startsOpen);
  const title = (
    <>
      Log of {props.link.title}
      <a href={props.link.page}>open in Airflow</a>
    </>
  );
  return (
    <div onClickCapture={() => setWanted(true)}>
      <Section title={title} open={startsOpen}>
        {isWanted && <LogText {...props} />}
      </Section>
    </div>
  );
}

function LogText({ link, zone, revision, isLive }: LogProps) {
  const [ticks, setTicks] = useState(0);
  const fetched = useJson<AirflowLog>(link.source, `${revision} ${ticks}`);
  // The wait starts when an answer has come, so that requests for a long log do not pile up.
  useEffect(() => {
    if (!isLive || !fetched.value) return;
    const timer = setTimeout(() => setTicks((count) => count + 1), LOG_REFRESH_MS);
    return () => clearTimeout(timer);
  }, [isLive, fetched]);
  const lines = useMemo(() => fetched.value && linesOf(fetched.value), [fetched]);
  if (lines) return <Log lines={lines} zone={zone} />;
  return <p className="muted">{fetched.error ? `Airflow did not give the log. ${fetched.error}` : "Loading…"}</p>;
}
