import type { LogLine } from "../report/report.ts";

interface LogEntry {
  event?: string;
  timestamp?: string | null;
  level?: string;
  error_detail?: { exc_type: string; exc_value: string }[];
}

/** This is a task's log as Airflow's API gives it. */
export interface AirflowLog {
  content: (string | LogEntry)[];
}

export function linesOf({ content }: AirflowLog): LogLine[] {
  return content
    .map((entry): LogEntry => (typeof entry === "string" ? { event: entry } : entry))
    .filter(({ event = "" }) => !/^::(end)?group::/.test(event))
    .map(({ event = "", timestamp, level = "", error_detail = [] }) => ({
      // Airflow logs in UTC, and some of its handlers leave the offset out.
      time: timestamp ? (/(Z|[+-]\d\d:?\d\d)$/.test(timestamp) ? timestamp : `${timestamp}Z`) : null,
      level,
      text: [event, ...error_detail.map((error) => `${error.exc_type}: ${error.exc_value}`)].join("\n"),
    }));
}
