/** This module keeps the page in step with Airflow's address and with the ledger. The frame itself never navigates. */

import { create } from "zustand";
import { followFragment, readFragment, writeFragment } from "./host.ts";
import { morph } from "./morph.ts";
import { parseHtml, Refusal, request, useConnection } from "./requests.ts";
import { fragmentOf, pageAddress, type View, viewOfFragment, viewOfLink } from "./view.ts";

const WATCH_MS = 3000;
// Lateness grows, and a DAG may be paused, without any change in the ledger.
const OLDEST_MS = 60_000;

interface Page {
  view: View;
  /** This counts the views that have been opened, and `updates` every change of the HTML. */
  visits: number;
  updates: number;
  /** This is the reason that the server gave for not bringing the page up to date. */
  refusal?: string;
}

export const usePage = create<Page>(() => ({ view: {}, visits: 0, updates: 0 }));

let page: HTMLElement;
let base = "";
let entry: View = {};
let fragment: string | undefined;
let shown = { address: "", at: 0, revision: "" };
let loads = 0;

const wantedAddress = () => pageAddress(usePage.getState().view, base);

export const viewAt = (address: string) => viewOfLink(new URL(address, location.href), base);

export function go(view: View, how: "push" | "replace" = "push") {
  writeFragment(fragmentOf(view, entry), how);
  followAddress();
}

function followAddress() {
  if (fragment === readFragment()) return;
  fragment = readFragment();
  usePage.setState({ view: viewOfFragment(fragment, entry) });
  if (wantedAddress() !== shown.address) return void load();
  loads++;
  page.ariaBusy = null;
}

async function load() {
  const [address, own] = [wantedAddress(), ++loads];
  const isVisit = address !== shown.address;
  page.ariaBusy = isVisit ? "true" : null;
  const answer = await request(address).catch((error: Error) => error);
  if (own !== loads) return;
  page.ariaBusy = null;
  document.documentElement.classList.remove("restoring");
  if (answer instanceof Refusal && isVisit) {
    const main = document.createElement("main");
    main.append(Object.assign(document.createElement("p"), { className: "empty", textContent: answer.message }));
    page.querySelector("main")?.replaceWith(main);
  } else if (answer instanceof Error) {
    return usePage.setState({ refusal: answer instanceof Refusal ? answer.message : undefined });
  } else {
    morph(page, parseHtml(answer).getElementById(page.id) ?? page.ownerDocument.createElement("div"));
  }
  shown = { address, at: Date.now(), revision: page.dataset.revision ?? "" };
  usePage.setState(({ visits, updates }) => ({
    visits: visits + Number(isVisit),
    updates: updates + 1,
    refusal: undefined,
  }));
}

/** Ask for a few bytes that tell whether a run has moved, and fetch the page again only then. */
async function watch() {
  try {
    if (document.hidden) return;
    const { recoveries } = useConnection.getState();
    const revision = JSON.parse(await request(`${base}/revision`));
    const hasFailed = usePage.getState().refusal || recoveries !== useConnection.getState().recoveries;
    const isOld = revision !== shown.revision || Date.now() - shown.at > OLDEST_MS || wantedAddress() !== shown.address;
    if ((hasFailed || isOld) && !page.ariaBusy) await load();
  } catch (error) {
    if (error instanceof Refusal) usePage.setState({ refusal: error.message });
  } finally {
    setTimeout(watch, WATCH_MS);
  }
}

export function startNavigation(element: HTMLElement, path: string) {
  [page, base] = [element, path];
  entry = viewAt(location.href) ?? {};
  shown = { address: pageAddress(entry, base), at: Date.now(), revision: page.dataset.revision ?? "" };
  followFragment(followAddress);
  // Airflow always opens the frame on the entry view, which must not flash up before the one in the address.
  document.documentElement.classList.toggle("restoring", wantedAddress() !== shown.address);
  setTimeout(watch, WATCH_MS);
}
