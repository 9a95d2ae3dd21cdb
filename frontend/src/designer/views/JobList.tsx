/** The designer opens on this list of the folder's jobs. */

import { useState } from "react";
import { Icon, IconButton } from "../../shared/Icon.tsx";
import { counted, matches } from "../../shared/words.ts";
import { goTo, linkTo } from "../address.ts";
import { api, type Folder, type JobEntry, type Schema } from "../api.ts";
import { CopyDialog, NewJobDialog, RenameDialog } from "../dialogs/JobDialogs.tsx";
import { renameJob } from "../folder.ts";
import { Logo } from "../Logo.tsx";
import { hasStoredDraft } from "../model/drafts.ts";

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
            {[...new Set(job.tags)].map((tag) => (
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
        <RenameDialog name={dialog.job.name ?? ""} onName={(name) => rename(dialog.job, name)} onClose={onClose} />
      )}
      {dialog?.kind === "copy" && (
        <CopyDialog name={dialog.job.name ?? ""} onName={(name) => copy(dialog.job, name)} onClose={onClose} />
      )}
    </main>
  );
}
