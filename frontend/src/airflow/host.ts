/** This module holds all that the page does to Airflow's own window, around the frame. Alone, the page is its own host. */

const ADDRESS_CHECK_MS = 400;

export const isFramed = parent !== window;

const untilUnloaded = new AbortController();
addEventListener("pagehide", ({ persisted }) => persisted || untilUnloaded.abort());

// Airflow adds the frame's own path to the address of a page in its side bar.
const tabOf = (path: string) => path.replace(/(\/plugin\/eltmaestro[\w-]*)\/.*/, "$1");
const tab = tabOf(parent.location.pathname);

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
  copyToFrame();
}

/** Once the frame of a page in the side bar has loaded, Airflow copies the frame's address over its own. */
function copyToFrame() {
  if (location.hash !== readFragment()) {
    history.replaceState(null, "", location.pathname + location.search + readFragment());
  }
}

export function followFragment(onChange: () => void) {
  function check() {
    if (tabOf(parent.location.pathname) !== tab) return;
    copyToFrame();
    onChange();
  }
  copyToFrame();
  parent.addEventListener("popstate", check, { signal: untilUnloaded.signal });
  // No event tells of a link in Airflow that leads to this same tab.
  setInterval(check, ADDRESS_CHECK_MS);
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
