/** This view edits the job on the canvas, with the keys and the clipboard that go with it. */

import { useEffect, useMemo } from "react";
import { Canvas } from "../../canvas/Canvas.tsx";
import type { Editing } from "../../canvas/Drawing.tsx";
import type { Graph } from "../../canvas/graph.ts";
import { copy } from "../../shared/clipboard.ts";
import { IconButton } from "../../shared/Icon.tsx";
import { useEditor, useJobState } from "../context.ts";
import { focusCanvas } from "../focus.ts";
import { add, copied, cut, drawArrow, NEW_STEP_TYPE, paste, removeArrow, removeSelected } from "../model/commands.ts";
import type { OpenJob } from "../model/OpenJob.ts";
import { attempt } from "../notices.tsx";
import { SEARCH_ID } from "../panels/Sidebar.tsx";

// A button may not read the clipboard without asking, so the page keeps what it last copied.
let lastCopied = "";

const isForText = ({ target }: Event) =>
  target instanceof Element && target.closest("input, select, textarea, dialog, .cm-editor") !== null;

function listenForKeys(job: OpenJob): () => void {
  function onKey(event: KeyboardEvent) {
    const isInDialog = event.target instanceof Element && event.target.closest("dialog");
    if (event.key === "Escape" && isForText(event) && !isInDialog && !event.defaultPrevented) return focusCanvas();
    if (isForText(event) || event.altKey) return;
    const actions: Record<string, (() => unknown) | undefined> =
      event.ctrlKey || event.metaKey
        ? { a: () => job.select(job.state.steps.map(({ key }) => key)), d: () => paste(job, copied(job)) }
        : {
            Delete: () => removeSelected(job),
            Backspace: () => removeSelected(job),
            Escape: () => job.select([]),
            F2: () => document.querySelector<HTMLInputElement>(".step-id")?.select(),
            "/": () => document.getElementById(SEARCH_ID)?.focus(),
          };
    // Caps Lock turns a shortcut's letter into a capital.
    const action = actions[event.key] ?? (event.shiftKey ? undefined : actions[event.key.toLowerCase()]);
    if (!action) return;
    event.preventDefault();
    void attempt(action);
  }

  function onCopy(event: ClipboardEvent) {
    if (isForText(event) || String(getSelection()) || !copied(job)) return;
    event.preventDefault();
    lastCopied = copied(job);
    event.clipboardData?.setData("text/plain", lastCopied);
    if (event.type === "cut") void attempt(() => cut(job));
  }

  function onPaste(event: ClipboardEvent) {
    const text = event.clipboardData?.getData("text/plain");
    if (!isForText(event) && text) void attempt(() => paste(job, text));
  }

  const listening = new AbortController();
  const { signal } = listening;
  document.addEventListener("keydown", onKey, { signal });
  document.addEventListener("copy", onCopy, { signal });
  document.addEventListener("cut", onCopy, { signal });
  document.addEventListener("paste", onPaste, { signal });
  return () => listening.abort();
}

const editingOf = (job: OpenJob): Editing => ({
  connect: (source, target, onFailure) => attempt(() => drawArrow(job, source, target, onFailure)),
  removeArrow: (arrow) => attempt(() => removeArrow(job, arrow)),
  place: (positions) => job.replace({ positions }),
  drop(data, point, onStep, others) {
    const step = data.getData(NEW_STEP_TYPE);
    const placing = onStep ? { beside: [onStep] } : { beside: [], at: { point, others } };
    if (step) void attempt(() => add(job, JSON.parse(step), placing));
  },
});

export function CanvasView({ graph }: { graph: Graph }) {
  const { job } = useEditor();
  const { positions, selected } = useJobState(({ history }) => history.present);
  const editing = useMemo(() => editingOf(job), [job]);
  useEffect(() => listenForKeys(job), [job]);

  function copySelected() {
    lastCopied = copied(job);
    copy(lastCopied);
  }

  const tools = (
    <>
      <IconButton icon="copy" label="Copy the chosen steps" disabled={!selected.length} onClick={copySelected} />
      <IconButton icon="clipboard-paste" label="Paste steps" onClick={() => attempt(() => paste(job, lastCopied))} />
      <IconButton
        icon="wand-sparkles"
        label="Arrange automatically"
        disabled={!Object.keys(positions).length}
        onClick={() => job.replace({ positions: {} })}
      />
      <span className="divider" />
    </>
  );
  return (
    <div className="view">
      <Canvas
        graph={graph}
        positions={positions}
        selected={selected}
        onSelect={(keys) => job.select(keys)}
        editing={editing}
        tools={tools}
      />
      {!graph.steps.length && (
        <p className="first-step">
          <strong>This job has no steps yet</strong>
          Drag a table here from Tables, or choose a step on the left.
        </p>
      )}
    </div>
  );
}
