/** The server renders the HTML of the page in Airflow. This script adds the canvas, and keeps the page up to date. */

import "../shared/theme.css";
import "./page.css";
import { useMemo } from "react";
import { createPortal } from "react-dom";
import { createRoot } from "react-dom/client";
import { followTheme, openInAirflow, signIn } from "./host.ts";
import { go, startNavigation, usePage, viewAt } from "./navigation.ts";
import { PageCanvas } from "./PageCanvas.tsx";
import { setUpReload } from "./reload.ts";
import { OUTAGES, useConnection } from "./requests.ts";

function Additions() {
  const outage = useConnection((connection) => connection.outage);
  const { refusal, visits, updates } = usePage();
  // biome-ignore lint/correctness/useExhaustiveDependencies: Each update of the HTML may bring another element.
  const slot = useMemo(() => document.getElementById("canvas"), [updates]);
  const problem = outage ? OUTAGES[outage] : refusal;
  const notice = problem && (
    <p className="notice warned outage" role="alert">
      {problem}
      {outage === "signed out" && (
        <button type="button" onClick={signIn}>
          Sign in
        </button>
      )}
    </p>
  );
  // Nothing outside an element that fills the screen is shown.
  const noticeHome = document.fullscreenElement ?? document.body;
  return (
    <>
      {createPortal(notice, noticeHome)}
      {slot && createPortal(<PageCanvas key={slot.dataset.subject} {...slot.dataset} visit={visits} />, slot)}
    </>
  );
}

function followLink(link: HTMLAnchorElement, event: MouseEvent) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const view = viewAt(link.href);
  event.preventDefault();
  if (view) go(view);
  else openInAirflow(link.href);
}

function submit(form: HTMLFormElement) {
  const given = [...new FormData(form)].filter(([, value]) => value).map(([name, value]) => [name, String(value)]);
  go({ ...viewAt(form.action), ...Object.fromEntries(given) });
}

function listen() {
  const dialog = document.querySelector<HTMLDialogElement>("dialog#reload");
  const openReload = dialog && setUpReload(dialog);
  addEventListener("click", (event) => {
    const within = (selector: string) =>
      event.target instanceof Element ? event.target.closest<HTMLElement>(selector) : null;
    const reload = within("[data-reload]")?.dataset;
    if (reload) return openReload?.({ start: reload.reload ?? "", end: reload.end ?? "" });
    const link = within("a") ?? within("tr[data-run]")?.querySelector("a");
    if (link instanceof HTMLAnchorElement) followLink(link, event);
    const goal = (link ?? within("[data-scroll-to]"))?.dataset.scrollTo;
    if (goal) document.getElementById(goal)?.scrollIntoView({ behavior: "smooth" });
  });
  addEventListener("change", ({ target }) => {
    if (target instanceof HTMLInputElement && target.form?.matches("[data-submit-on-change]")) submit(target.form);
  });
  addEventListener("submit", (event) => {
    if (event.defaultPrevented || !(event.target instanceof HTMLFormElement)) return;
    event.preventDefault();
    submit(event.target);
  });
}

followTheme();
addEventListener("DOMContentLoaded", () => {
  const page = document.getElementById("page");
  if (!page?.dataset.base) return;
  startNavigation(page, page.dataset.base);
  listen();
  createRoot(document.body.appendChild(document.createElement("div"))).render(<Additions />);
});
