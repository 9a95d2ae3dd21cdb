/** These panels show the rows and the SQL of a step in the draft, as the next run would have them. */

import { type ReactNode, useState } from "react";
import { Code } from "../../report/Code.tsx";
import { IconButton } from "../../shared/Icon.tsx";
import { counted } from "../../shared/words.ts";
import { api } from "../api.ts";
import { type Answer, useAnswer } from "../asking.ts";
import { useEditor, useJobState } from "../context.ts";

const TYPING_PAUSE_MS = 700;
const [FEW_ROWS, MOST_ROWS] = [100, 1000];
const NUMERIC = /int|dec|num|double|float|real/i;

function useStepQuestion(step: string) {
  const { job, generation } = useEditor();
  const text = useJobState(({ history }) => history.present.text);
  const about = { path: job.path, text, step, now: null, conf: {} };
  return { about, question: JSON.stringify([about, generation]) };
}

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

export function RowsPreview({ step }: { step: string }) {
  const { about, question } = useStepQuestion(step);
  const [limit, setLimit] = useState(FEW_ROWS);
  const [refreshes, setRefreshes] = useState(0);
  const answer = useAnswer(
    `${question} ${limit} ${refreshes}`,
    (signal) => api.rows({ ...about, limit }, signal),
    TYPING_PAUSE_MS,
  );
  return (
    <Awaited answer={answer}>
      {({ columns, rows, has_more }) => {
        const classes = columns.map(({ type }) =>
          NUMERIC.test(type) && !/interval|point|[[<]/i.test(type) ? "number" : "",
        );
        return (
          <>
            <div className="grid-scroll">
              <table className="grid" aria-label={`Rows of ${step}`}>
                <thead>
                  <tr>
                    {columns.map(({ name, type }, index) => (
                      <th key={name} className={classes[index]}>
                        {name}
                        <small>{type}</small>
                      </th>
                    ))}
                  </tr>
                </thead>
                <tbody>
                  {rows.map((row, number) => (
                    // biome-ignore lint/suspicious/noArrayIndexKey: Rows have no key but their number.
                    <tr key={number}>
                      {row.map((cell, index) => (
                        <td
                          key={columns[index]?.name}
                          className={`${classes[index]} ${cell === null ? "null" : ""}`}
                          title={cell ?? undefined}
                        >
                          {cell ?? "NULL"}
                        </td>
                      ))}
                    </tr>
                  ))}
                </tbody>
              </table>
            </div>
            <footer className="muted">
              {has_more && "The first "}
              {counted(rows.length, "row")}, as the next run would read them
              {has_more && limit < MOST_ROWS && (
                <button type="button" className="add" onClick={() => setLimit(MOST_ROWS)}>
                  Show {MOST_ROWS.toLocaleString("en")}
                </button>
              )}
              <IconButton icon="refresh-cw" label="Read the rows again" onClick={() => setRefreshes(refreshes + 1)} />
            </footer>
          </>
        );
      }}
    </Awaited>
  );
}

export function SqlPreview({ step }: { step: string }) {
  const { about, question } = useStepQuestion(step);
  const answer = useAnswer(question, (signal) => api.sql(about, signal), TYPING_PAUSE_MS);
  return (
    <Awaited answer={answer}>
      {(code) => (code.text ? <Code {...code} /> : <p className="empty">This step runs no SQL.</p>)}
    </Awaited>
  );
}
