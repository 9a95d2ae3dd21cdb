/** A view is what the page shows: a section, a run, a step, filters. This module turns it into addresses and back. */

export type View = Readonly<Record<string, string>>;

const SECTIONS = ["variables", "tests", "next", "changes"];
const OVERVIEW = "overview";

/** Return the view that a link leads to, or nothing if it leaves the job or the list whose path is `base`. */
export function viewOfLink(link: URL, base: string): View | undefined {
  const query = Object.fromEntries(link.searchParams);
  if (link.pathname === base) return query;
  const section = SECTIONS.find((name) => link.pathname === `${base}/${name}`);
  return section ? { section, ...query } : undefined;
}

/** Return the address of the view's HTML. The chosen step is left out, since the browser draws that by itself. */
export function pageAddress({ section = "", step: _step, task: _task, ...query }: View, base: string): string {
  const search = new URLSearchParams(Object.entries(query).sort()).toString();
  return base + (SECTIONS.includes(section) ? `/${section}` : "") + (search && `?${search}`);
}

/** An address without a fragment stands for `entry`, the view with which Airflow opens the frame. */
export function fragmentOf(view: View, entry: View): string {
  const text = new URLSearchParams(view).toString();
  return text === new URLSearchParams(entry).toString() ? "" : `#${text || `section=${OVERVIEW}`}`;
}

export function viewOfFragment(fragment: string, entry: View): View {
  return fragment.includes("=") ? Object.fromEntries(new URLSearchParams(fragment.slice(1))) : entry;
}
