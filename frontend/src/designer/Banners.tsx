import { useEditor, useJobState } from "./context.ts";
import { attempt } from "./notices.tsx";

/** The banners tell of what puts the draft at risk: a server that is down, full storage, or a file that has changed. */
export function Banners({ unreachable, onCompare }: { unreachable: string; onCompare(): void }) {
  const { job } = useEditor();
  const conflict = useJobState((state) => state.conflict);
  const isAtRisk = useJobState((state) => state.isAtRisk);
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
