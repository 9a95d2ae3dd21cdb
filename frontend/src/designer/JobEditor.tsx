/** The job editor puts the parts of the designer together around one open job. */

import { useEffect, useEffectEvent, useMemo, useState } from "react";
import { useStore } from "zustand";
import { failedStep, isArrowKey } from "../canvas/graph.ts";
import { currentPlace, goTo, linkTo, usePlace } from "./address.ts";
import type { Fault, JobEntry, RunOptions, RunView } from "./api.ts";
import { EditorContext, type PanelName, useEditor, useJobState } from "./context.ts";
import { Inspector } from "./forms/Inspector.tsx";
import { add, chosenSteps, type NewStep } from "./model/commands.ts";
import { graphOf } from "./model/drawing.ts";
import { isUnsaved, type OpenJob } from "./model/OpenJob.ts";
import { settingOf } from "./model/steps.ts";
import { attempt } from "./notices.tsx";
import { BottomPanel } from "./panels/BottomPanel.tsx";
import { expressionsOf } from "./panels/Columns.tsx";
import { Sidebar } from "./panels/Sidebar.tsx";
import { TopBar, VIEWS, type ViewName } from "./TopBar.tsx";
import { CanvasView } from "./views/CanvasView.tsx";
import { CompareView } from "./views/CompareView.tsx";
import { RenameDialog, renameJob } from "./views/JobList.tsx";
import { RunDialog } from "./views/RunDialog.tsx";
import { XmlView } from "./views/XmlView.tsx";
import { useChecks, useGeneration, useRun } from "./watching.ts";

const NO_OVERRIDES: RunOptions = { now: null, conf: {} };

export function JobEditor({ job, jobs }: { job: OpenJob; jobs: JobEntry[] }) {
  const { document, steps, history } = useStore(job.store);
  const { selected } = history.present;
  const { run, unreachable, start, stop } = useRun(job);
  const generation = useGeneration(run);
  const { findings, checked, isChecking } = useChecks(job, generation);
  const [panel, setPanel] = useState<PanelName | null>(document ? "Columns" : "Faults");
  const [dialog, setDialog] = useState<"run" | "rename">();
  const [lastOverrides, setLastOverrides] = useState(NO_OVERRIDES);
  const [wantedLine, setWantedLine] = useState<{ line: number }>();

  const inAddress = usePlace("view");
  const view = VIEWS.find((name) => name.toLowerCase() === inAddress) ?? "Canvas";
  const showView = (name: ViewName) => goTo({ ...currentPlace(), view: name === "Canvas" ? "" : name.toLowerCase() });
  const chosen = selected.length === 1 && !selected.some(isArrowKey) ? selected[0] : undefined;
  useEffect(() => window.history.replaceState(null, "", linkTo({ ...currentPlace(), step: chosen })), [chosen]);

  const ran = run?.graph ?? null;
  const graph = useMemo(
    () => document && graphOf(document, steps, job.schema, { ...findings, checked, ran }),
    [document, steps, job, findings, checked, ran],
  );
  const editor = useMemo(
    () => ({ job, jobs, ...findings, generation, showPanel: setPanel }),
    [job, jobs, findings, generation],
  );

  async function runWith(options: RunOptions) {
    await start(options);
    job.select([]);
    setPanel("Run");
  }
  useCommandKeys(job, () => run?.is_live || runWith(NO_OVERRIDES));
  useFailureInView(job, run, panel === "Run");

  function addStep(step: NewStep) {
    add(job, step, { beside: selected });
    if (chosenSteps(job).some(expressionsOf)) setPanel("Columns");
  }

  function showFault({ step, line }: Fault) {
    job.select(
      steps
        .filter(({ id }) => id === step)
        .map(({ key }) => key)
        .slice(-1),
    );
    if (line === null || (document && view === "Canvas")) return;
    setWantedLine({ line });
    showView("XML");
  }

  async function rename(name: string) {
    await job.save();
    const path = await job.inTurn(() => renameJob(job.path, name, job.state.saved.revision));
    if (path === job.path) await job.followDisk();
    else location.replace(linkTo({ job: path }));
  }

  const isDrawn = view === "Canvas" && document && graph;
  return (
    <EditorContext value={editor}>
      <div className="editor">
        <TopBar
          view={view}
          onView={(name) => {
            setWantedLine(undefined);
            showView(name);
          }}
          isChecking={isChecking}
          run={run}
          onRun={() => attempt(() => runWith(NO_OVERRIDES))}
          onOverrides={() => setDialog("run")}
          onStop={() => attempt(stop)}
        />
        <Banners unreachable={unreachable} onCompare={() => showView("Compare")} />
        {isDrawn && <Sidebar onAdd={(step) => attempt(() => addStep(step))} />}
        <main>
          {isDrawn && <CanvasView graph={graph} />}
          {view === "Canvas" && !isDrawn && (
            <div className="view empty">
              <p>The file is not well-formed XML, so it cannot be drawn.</p>
              <button type="button" onClick={() => showView("XML")}>
                Mend it in the XML
              </button>
            </div>
          )}
          {view === "XML" && <XmlView wanted={wantedLine} />}
          {view === "Compare" ? (
            <CompareView />
          ) : (
            <BottomPanel panel={panel} onChange={setPanel} chosen={chosen} run={run} onFault={showFault} />
          )}
        </main>
        {isDrawn && (
          <Inspector
            document={document}
            step={steps.find(({ key }) => key === chosen)}
            onRenameJob={() => setDialog("rename")}
          />
        )}
        {dialog === "run" && (
          <RunDialog
            earlier={lastOverrides}
            onRun={(options) => {
              setLastOverrides(options);
              return runWith(options);
            }}
            onClose={() => setDialog(undefined)}
          />
        )}
        {dialog === "rename" && document && (
          <RenameDialog name={settingOf(document, "jobName")} onRename={rename} onClose={() => setDialog(undefined)} />
        )}
      </div>
    </EditorContext>
  );
}

/** These keys work in every view, and while typing. A search box and a step's id keep the browser's own undo. */
function useCommandKeys(job: OpenJob, run: () => unknown) {
  const onKey = useEffectEvent((event: KeyboardEvent) => {
    const target = event.target instanceof Element ? event.target : null;
    if (!(event.ctrlKey || event.metaKey) || event.altKey || target?.closest("dialog")) return;
    const history = { z: () => (event.shiftKey ? job.redo() : job.undo()), y: () => job.redo() };
    const hasOwnUndo = target?.closest("[type=search], .step-id, .cm-search");
    const actions: Record<string, (() => unknown) | undefined> = {
      s: () => job.save(),
      enter: run,
      ...(hasOwnUndo ? {} : history),
    };
    const action = actions[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    void attempt(action);
  });
  useEffect(() => {
    const warn = (event: Event) => job.state.isAtRisk && isUnsaved(job.state) && event.preventDefault();
    addEventListener("keydown", onKey);
    addEventListener("beforeunload", warn);
    return () => {
      removeEventListener("keydown", onKey);
      removeEventListener("beforeunload", warn);
    };
  }, [job]);
}

/** When a run that the person is watching fails, choose the step that failed, unless they have chosen another. */
function useFailureInView(job: OpenJob, run: RunView | undefined, isWatching: boolean) {
  const failure = run?.graph && !run.is_live && run.status === "FAILED" ? `${run.id}` : null;
  const choose = useEffectEvent(() => {
    const step = run?.graph && failedStep(run.graph);
    if (step && isWatching && !job.present.selected.length && !job.state.history.typing) job.select([step.key]);
  });
  useEffect(() => void (failure && choose()), [failure]);
}

function Banners({ unreachable, onCompare }: { unreachable: string; onCompare(): void }) {
  const { job } = useEditor();
  const [conflict, isAtRisk] = [useJobState((state) => state.conflict), useJobState((state) => state.isAtRisk)];
  const overwrite = () => attempt(() => job.save(true));
  return (
    <div className="banners" role="status">
      {unreachable && <p className="failed">{unreachable}</p>}
      {isAtRisk && <p className="warned">The browser has no room to keep these edits through a reload. Save them.</p>}
      {conflict?.revision === null && (
        <p className="warned">
          {job.path} is no longer on disk.
          <button type="button" onClick={overwrite}>
            Write it again
          </button>
        </p>
      )}
      {conflict?.revision && (
        <p className="warned">
          {job.path} has changed on disk since you began to edit it.
          <button type="button" onClick={onCompare}>
            Compare
          </button>
          <button type="button" onClick={() => attempt(() => job.revert())}>
            Take the file
          </button>
          <button type="button" onClick={overwrite}>
            Overwrite it with my edits
          </button>
        </p>
      )}
    </div>
  );
}
