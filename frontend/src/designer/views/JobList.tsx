/** The designer opens on this list of the folder's jobs. Its dialogs create, copy and rename one. */

import { useState } from "react";
import { Icon, IconButton } from "../../shared/Icon.tsx";
import { counted, matches } from "../../shared/words.ts";
import { goTo, linkTo } from "../address.ts";
import { api, type Folder, type JobEntry, type Schema } from "../api.ts";
import { useAnswer } from "../asking.ts";
import { catalog } from "../catalog.ts";
import { Dialog } from "../Dialog.tsx";
import { hasStoredDraft } from "../model/OpenJob.ts";
import { notify } from "../notices.tsx";

const MOST_LISTED = 200;

export function JobList({ folder: { folder, jobs }, schema }: { folder: Folder; schema: Schema }) {
  const [search, setSearch] = useState("");
  const [dialog, setDialog] = useState<{ kind: "new" } | { kind: "copy" | "rename"; job: JobEntry }>();
  const found = jobs
    .filter((job) => matches(search, job.name ?? "", job.path, job.platform, job.description, ...job.tags))
    .sort((one, other) => (one.name ?? one.path).localeCompare(other.name ?? other.path));
  const onClose = () => setDialog(undefined);

  /** Copying and renaming work on the saved file, so they would leave a draft behind. */
  function requireSaved({ path }: JobEntry) {
    if (hasStoredDraft(folder, path)) throw new Error(`${path} has unsaved edits. Open it, and save or discard them.`);
  }

  async function rename(job: JobEntry, name: string) {
    requireSaved(job);
    await renameJob(job.path, name, (await api.revision({ path: job.path })).revision ?? "");
  }

  async function copy(job: JobEntry, name: string) {
    requireSaved(job);
    goTo({ job: (await api.copy({ path: job.path, name })).path });
  }

  return (
    <main className="jobs">
      <header>
        <Logo />
        <div>
          <h1>Jobs</h1>
          <p className="muted">
            {counted(jobs.length, "job")} in {folder}
          </p>
        </div>
        <input
          className="end"
          type="search"
          aria-label="Search jobs"
          placeholder="Search by name, tag or platform"
          value={search}
          onChange={(event) => setSearch(event.target.value)}
        />
        <button type="button" className="primary" onClick={() => setDialog({ kind: "new" })}>
          <Icon name="plus" />
          New job
        </button>
      </header>
      <ul>
        {found.slice(0, MOST_LISTED).map((job) => (
          <li key={job.path}>
            <a href={linkTo({ job: job.path })}>
              <strong>{job.name ?? job.path}</strong>
              <span className="muted">{job.description || job.path}</span>
            </a>
            {hasStoredDraft(folder, job.path) && <span className="pill warned">unsaved edits</span>}
            {job.tags.map((tag) => (
              <span key={tag} className="chip">
                {tag}
              </span>
            ))}
            <span className="muted job-facts">
              {[job.platform, counted(job.step_count, "step")].filter(Boolean).join(" · ")}
            </span>
            <span className="job-status">
              <span className={`pill ${job.last_status?.toLowerCase() ?? "idle"}`}>
                {job.last_status?.toLowerCase() ?? "never run"}
              </span>
            </span>
            <IconButton
              icon="copy"
              label={`Copy ${job.name ?? job.path}`}
              onClick={() => setDialog({ kind: "copy", job })}
            />
            <IconButton
              icon="pencil"
              label={`Rename ${job.name ?? job.path}`}
              onClick={() => setDialog({ kind: "rename", job })}
            />
          </li>
        ))}
      </ul>
      {!found.length && <p className="empty">{jobs.length ? "No job matches." : "This folder has no jobs yet."}</p>}
      {found.length > MOST_LISTED && <p className="empty">Search to see the other {found.length - MOST_LISTED}.</p>}
      {dialog?.kind === "new" && <NewJobDialog schema={schema} onClose={onClose} />}
      {dialog?.kind === "rename" && (
        <RenameDialog name={dialog.job.name ?? ""} onRename={(name) => rename(dialog.job, name)} onClose={onClose} />
      )}
      {dialog?.kind === "copy" && (
        <Dialog
          title={`Copy ${dialog.job.name}`}
          action="Copy"
          onSubmit={({ name = "" }) => copy(dialog.job, name)}
          onClose={onClose}
        >
          <NameField value={`${dialog.job.name}_COPY`} />
          <p className="muted">
            The copy has no history and no schedule. It writes the same tables until you change them.
          </p>
        </Dialog>
      )}
    </main>
  );
}

export function Logo() {
  return (
    <svg className="logo" viewBox="0 0 24 24" aria-hidden="true">
      {[0, 1, 2].map((bar) => (
        <rect key={bar} x={4 + 3.5 * bar} y={5.5 + 5 * bar} width={9} height={3} rx={1.5} />
      ))}
    </svg>
  );
}

function NameField({ value }: { value?: string }) {
  return (
    <label>
      <span>Name</span>
      <input name="name" defaultValue={value} required autoComplete="off" spellCheck={false} />
    </label>
  );
}

export const JOBS_CHANGED = "eltmaestro:jobs-changed";

export async function renameJob(path: string, name: string, revision: string): Promise<string> {
  const renamed = await api.rename({ path, name, revision });
  dispatchEvent(new Event(JOBS_CHANGED));
  if (renamed.mended.length) notify(`These jobs now use the new name too: ${renamed.mended.join(", ")}`, "complete");
  return renamed.path;
}

export function RenameDialog({
  name,
  onRename,
  onClose,
}: {
  name: string;
  onRename(name: string): Promise<void>;
  onClose(): void;
}) {
  return (
    <Dialog title={`Rename ${name}`} action="Rename" onSubmit={({ name = "" }) => onRename(name)} onClose={onClose}>
      <NameField value={name} />
      <p className="muted">
        The job keeps its history, and the jobs that name it are mended. Airflow will show a new DAG, which you must
        unpause.
      </p>
    </Dialog>
  );
}

function NewJobDialog({ schema, onClose }: { schema: Schema; onClose(): void }) {
  const platforms = schema.head.fields.find(({ name }) => name === "jobType")?.choices ?? [];
  const connections = useAnswer("", () => catalog.connections()).value ?? [];
  const [platform, setPlatform] = useState("DUCKDB");
  const own = connections.filter((connection) => connection.platform === platform);
  const isEmbedded = own.some(({ id }) => id === null);

  async function create({ name = "", connection }: Record<string, string>) {
    goTo({ job: (await api.create({ name, platform, connection: connection || null })).path });
  }

  return (
    <Dialog title="New job" action="Create" onSubmit={create} onClose={onClose}>
      <NameField />
      <label>
        <span>Platform</span>
        <select value={platform} onChange={(event) => setPlatform(event.target.value)}>
          {platforms.map((code) => (
            <option key={code}>{code}</option>
          ))}
        </select>
      </label>
      <label>
        <span>Connection</span>
        <input
          key={platform}
          name="connection"
          list="connections"
          defaultValue={isEmbedded ? "" : (own[0]?.id ?? "")}
          placeholder={isEmbedded ? "The embedded database" : "The id of an Airflow connection"}
          autoComplete="off"
        />
        <datalist id="connections">{own.map(({ id }) => id && <option key={id} value={id} />)}</datalist>
      </label>
    </Dialog>
  );
}
