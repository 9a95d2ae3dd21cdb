import type { ReactNode } from "react";
import type { Answer } from "./asking.ts";

/** Show the server's answer, or its refusal, or that neither has come yet. */
export function Awaited<T>({ answer, children }: { answer: Answer<T>; children(value: T): ReactNode }) {
  const { value, error, isWaiting } = answer;
  return (
    <div className="awaited" aria-busy={isWaiting}>
      {error && <p className="notice failed">{error}</p>}
      {value !== undefined && children(value)}
      {value === undefined && !error && <p className="empty">Loading…</p>}
    </div>
  );
}
