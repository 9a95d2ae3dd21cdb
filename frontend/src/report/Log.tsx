import "./report.css";
import { useLayoutEffect, useMemo, useRef } from "react";
import { counted } from "../shared/words.ts";
import type { LogLine } from "./report.ts";

const MOST_LINES = 2000;

/** Show the end of a log, and follow it as it grows. Times are in `zone`, or else in the browser's, and say which. */
export function Log({ lines, zone }: { lines: LogLine[]; zone?: string }) {
  const box = useRef<HTMLPreElement>(null);
  const follows = useRef(true);
  const clock = useMemo(() => {
    const fields = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" } as const;
    return new Intl.DateTimeFormat("en", { ...fields, timeZone: zone, timeZoneName: "short" });
  }, [zone]);
  useLayoutEffect(() => {
    if (lines.length && follows.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [lines]);

  const skipped = Math.max(0, lines.length - MOST_LINES);
  return (
    <pre
      className="log"
      ref={box}
      onScroll={({ currentTarget: { scrollTop, clientHeight, scrollHeight } }) => {
        follows.current = scrollTop + clientHeight >= scrollHeight - 8;
      }}
    >
      {skipped > 0 && <div className="muted">{counted(skipped, "earlier line")} not shown</div>}
      {lines.slice(skipped).map((line, index) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: A line's number is what identifies it.
        <div key={skipped + index} className={`level-${line.level.toLowerCase()}`}>
          {line.time && <time dateTime={line.time}>{clock.format(new Date(line.time))} </time>}
          {line.text}
        </div>
      ))}
    </pre>
  );
}
