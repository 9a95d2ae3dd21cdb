/** The designer starts here. It shows the folder's jobs, or the editor of the one that the address names. */

import "../shared/theme.css";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { currentPlace, linkTo, usePlace } from "./address.ts";
import { api } from "./api.ts";
import { useAnswer } from "./asking.ts";
import { JobEditor } from "./JobEditor.tsx";
import { OpenJob } from "./model/OpenJob.ts";
import { Notice } from "./notices.tsx";
import { JOBS_CHANGED, JobList } from "./views/JobList.tsx";
import "./designer.css";
import "./forms/forms.css";
import "./panels/panels.css";

function Designer() {
  const path = usePlace("job");
  const [listings, setListings] = useState(0);
  useEffect(() => {
    const listening = new AbortController();
    for (const event of ["focus", JOBS_CHANGED]) {
      addEventListener(event, () => setListings((count) => count + 1), { signal: listening.signal });
    }
    return () => listening.abort();
  }, []);

  const schema = useAnswer("", api.schema);
  const folder = useAnswer(`${path} ${listings}`, api.jobs);
  // A draft is stored under its folder, which stays the same while the server is down.
  const [root, setRoot] = useState<string>();
  if (folder.value && !root) setRoot(folder.value.folder);
  const opened = useAnswer(path && schema.value && root ? path : null, async () => {
    if (!path || !schema.value || !root) return null;
    const job = await OpenJob.open(root, path, schema.value);
    const { step } = currentPlace();
    if (step) job.select([step]);
    return job;
  });

  const job = !opened.isWaiting && opened.value?.path === path ? opened.value : null;
  const error = schema.error ?? (path && root ? !opened.isWaiting && opened.error : folder.error);
  return (
    <>
      <title>{`${path ?? "Jobs"} · ELTMaestro designer`}</title>
      {job && <JobEditor key={path} job={job} jobs={folder.value?.jobs ?? NO_JOBS} />}
      {!path && schema.value && folder.value && <JobList folder={folder.value} schema={schema.value} />}
      {error && (
        <main className="jobs">
          <p className="notice failed">{error}</p>
          {path && <a href={linkTo({})}>All jobs</a>}
        </main>
      )}
      <Notice />
    </>
  );
}

const NO_JOBS: never[] = [];

const dark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () => document.documentElement.classList.toggle("dark", dark.matches);
dark.addEventListener("change", followTheme);
followTheme();

createRoot(document.getElementById("root") ?? document.body).render(<Designer />);
