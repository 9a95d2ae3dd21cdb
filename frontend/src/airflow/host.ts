/** This module holds all that the page does to Airflow's window. Outside a frame, the page is its own host. */

const ADDRESS_CHECK_MS = 400;

export const isFramed = parent !== window;

const untilUnloaded = new AbortController();
addEventListener("pagehide", ({ persisted }) => persisted || untilUnloaded.abort());

// Airflow adds the frame's own path to the address of a page in its side bar.
const tabOf = (path: string) => path.replace(/(\/plugin\/eltmaestro[\w-]*)\/.*/, "$1");
const tab = tabOf(parent.location.pathname);
let last = new URL(parent.location.href);

export function followTheme() {
  const [own, outer] = [document.documentElement, parent.document.documentElement];
  const preference = matchMedia("(prefers-color-scheme: dark)");
  function apply() {
    own.classList.toggle("dark", isFramed ? outer.classList.contains("dark") : preference.matches);
    if (isFramed) own.style.setProperty("--paper", getComputedStyle(outer).backgroundColor);
  }
  apply();
  preference.addEventListener("change", apply);
  if (!isFramed) return;
  const observer = new MutationObserver(apply);
  observer.observe(outer, { attributeFilter: ["class"] });
  untilUnloaded.signal.addEventListener("abort", () => observer.disconnect());
}

/** The view is kept in the fragment, because Airflow carries a query along to its other pages. */
export const readFragment = () => parent.location.hash;

export function writeFragment(fragment: string, how: "push" | "replace") {
  const { history, location } = parent;
  if (fragment !== location.hash) {
    history[`${how}State`](history.state, "", location.pathname + location.search + fragment);
  }
  last = new URL(location.href);
  copyToFrame();
}

/** Once the frame of a page in the side bar has loaded, Airflow copies the frame's address over its own. */
function copyToFrame() {
  if (location.hash !== readFragment()) {
    history.replaceState(null, "", location.pathname + location.search + readFragment());
  }
}

/**
 * Airflow drops the fragment whenever it changes its own query, as it does to bring an old run into its grid.
 * That may happen before the frame has loaded, so the first frame in a window looks at the address that was opened.
 */
function openedAddress(): URL {
  const { dataset } = parent.document.documentElement;
  const opened = dataset.eltmaestroOpened ? undefined : parent.performance.getEntriesByType("navigation")[0];
  dataset.eltmaestroOpened = "true";
  return new URL(opened?.name ?? parent.location.href, location.href);
}

export function followFragment(onChange: () => void) {
  last = openedAddress();
  function check(isTraversal: boolean) {
    const { pathname, search, hash } = parent.location;
    if (tabOf(pathname) !== tab) return;
    const isDropped = !isTraversal && !hash && pathname === last.pathname && search !== last.search;
    writeFragment(isDropped ? last.hash : hash, "replace");
    onChange();
  }
  check(false);
  parent.addEventListener("popstate", () => check(true), { signal: untilUnloaded.signal });
  // No event tells that Airflow has changed its address, as for a link that leads to this same tab.
  setInterval(() => check(false), ADDRESS_CHECK_MS);
}

/** Airflow's frame may not navigate its parent, but may tell the parent's router where to go. */
export function openInAirflow(address: string) {
  if (!isFramed) return location.assign(address);
  parent.history.pushState(null, "", address);
  parent.dispatchEvent(new PopStateEvent("popstate"));
}

/** Airflow asks for a sign-in when it loads without one, and then comes back to the same address. */
export function signIn() {
  if (isFramed) parent.location.reload();
  else location.assign(`${document.body.dataset.signIn}?${new URLSearchParams({ next: location.href })}`);
}
