/** This module keeps the list of the folder's jobs up to date. */

import { create } from "zustand";
import { api, type Folder } from "./api.ts";
import { type Answer, useAnswer } from "./asking.ts";
import { notify } from "./notices.tsx";

const useListings = create(() => ({ count: 0 }));
const listAgain = () => useListings.setState(({ count }) => ({ count: count + 1 }));
// Another program may have changed the folder while the person was away.
addEventListener("focus", listAgain);

/** List the jobs, and list them again whenever another one is opened. */
export function useFolder(openPath: string | undefined): Answer<Folder> {
  const { count } = useListings();
  return useAnswer(`${openPath} ${count}`, api.jobs);
}

/** Rename a saved job, and return its new path. */
export async function renameJob(path: string, name: string, revision: string): Promise<string> {
  const renamed = await api.rename({ path, name, revision });
  listAgain();
  if (renamed.mended.length) notify(`These jobs now use the new name too: ${renamed.mended.join(", ")}`, "complete");
  return renamed.path;
}
