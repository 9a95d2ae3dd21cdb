/** The designer starts here. It shows the folder's jobs, or the editor of the one that the address names. */

import "../shared/theme.css";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { ErrorBoundary } from "../shared/ErrorBoundary.tsx";
import { currentPlace, linkTo, usePlace } from "./address.ts";
import { api, type JobEntry, type Schema } from "./api.ts";
import { useAnswer } from "./asking.ts";
import { useFolder } from "./folder.ts";
import { JobEditor } from "./JobEditor.tsx";
import { hasDraftAtRisk } from "./model/drafts.ts";
import { OpenJob } from "./model/OpenJob.ts";
import { Notice } from "./notices.tsx";
import { JobList } from "./views/JobList.tsx";
import "./designer.css";
import "./forms/forms.css";
import "./panels/panels.css";

const NO_JOBS: JobEntry[] = [];

function Designer() {
  const path = usePlace("job");
  const schema = useAnswer("", api.schema);
  const folder = useFolder(path);
  // A draft is stored under its folder, which stays the same while the server is down.
  const [root, setRoot] = useState<string>();
  if (folder.value && !root) setRoot(folder.value.folder);

  function page() {
    if (path && root && schema.value) {
      return <JobPage key={path} root={root} path={path} schema={schema.value} jobs={folder.value?.jobs ?? NO_JOBS} />;
    }
    if (folder.value && schema.value) return <JobList folder={folder.value} schema={schema.value} />;
    return <Failure error={schema.error ?? folder.error} />;
  }

  return (
    <>
      <title>{`${path ?? "Jobs"} · ELTMaestro designer`}</title>
      <ErrorBoundary retryOn={[path]}>{page()}</ErrorBoundary>
      <Notice />
    </>
  );
}

/** Each visit opens the job afresh, so nothing of an earlier visit is shown or edited meanwhile. */
function JobPage({ root, path, schema, jobs }: { root: string; path: string; schema: Schema; jobs: JobEntry[] }) {
  const { value: job, error } = useAnswer(path, async () => {
    const opened = await OpenJob.open(root, path, schema);
    const { step } = currentPlace();
    if (step) opened.select([step]);
    return opened;
  });
  return job ? <JobEditor job={job} jobs={jobs} /> : <Failure error={error} />;
}

function Failure({ error }: { error: string | undefined }) {
  if (!error) return null;
  return (
    <main className="jobs">
      <p className="notice failed">{error}</p>
      {currentPlace().job && <a href={linkTo({})}>All jobs</a>}
    </main>
  );
}

addEventListener("beforeunload", (event) => {
  if (hasDraftAtRisk()) event.preventDefault();
});

const dark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () => document.documentElement.classList.toggle("dark", dark.matches);
dark.addEventListener("change", followTheme);
followTheme();

createRoot(document.getElementById("root") ?? document.body).render(<Designer />);
