/** This dialog shows what a reload would do, and triggers it through Airflow's API in the user's name. */

import { openInAirflow } from "./host.ts";
import { parseHtml, Refusal, request, useConnection } from "./requests.ts";

const TYPING_MS = 250;

type Bound = "start" | "end";

export function setUpReload(dialog: HTMLDialogElement) {
  const part = <Found extends Element>(selector: string) => {
    const found = dialog.querySelector<Found>(selector);
    if (!found) throw new Error(`The reload dialog has no ${selector}`);
    return found;
  };
  const [form, output] = [part<HTMLFormElement>("form"), part("output")];
  const confirm = part<HTMLButtonElement>(".primary");
  const inputsOf = (bound: Bound) =>
    [part<HTMLInputElement>(`[name=${bound}]`), part<HTMLInputElement>(`[name=${bound}_time]`)] as const;
  let checks = 0;
  let awaitsConnection = false;

  function say(text: string) {
    output.replaceChildren(
      Object.assign(document.createElement("p"), { className: "notice failed", textContent: text }),
    );
  }

  /** A date that is half typed has no value, and must not pass for a bound that was left empty. */
  function read(bound: Bound): string {
    const [date, time] = inputsOf(bound);
    if (date.validity.badInput || time.validity.badInput || (time.value && !date.value)) {
      throw new Refusal(`The ${bound} is not a whole date or time. Complete it, or clear it.`);
    }
    return `${date.value} ${time.value}`.trim();
  }

  async function check() {
    const own = ++checks;
    confirm.disabled = true;
    awaitsConnection = false;
    await new Promise((resume) => setTimeout(resume, TYPING_MS));
    try {
      if (own !== checks) return;
      const range = { start: read("start"), end: read("end") };
      const plan = range.start ? await request(`${form.dataset.check}?${new URLSearchParams(range)}`) : "";
      if (own !== checks) return;
      output.replaceChildren(...parseHtml(plan).body.childNodes);
      confirm.disabled = !output.querySelector("[data-conf]");
    } catch (error) {
      if (own !== checks || !(error instanceof Error)) return;
      say(error.message);
      awaitsConnection = !(error instanceof Refusal);
    }
  }

  async function trigger() {
    const conf = output.querySelector<HTMLElement>("[data-conf]")?.dataset.conf;
    if (!conf || confirm.disabled) return;
    confirm.disabled = true;
    try {
      const body = JSON.stringify({ logical_date: null, conf: JSON.parse(conf) });
      const headers = { "Content-Type": "application/json" };
      const run = JSON.parse(await request(form.dataset.trigger ?? "", { method: "POST", headers, body }));
      dialog.close();
      openInAirflow(`${form.dataset.runs}/${encodeURIComponent(run.dag_run_id)}/plugin/${form.dataset.tab}`);
    } catch (error) {
      // The request may have arrived although its answer did not, so it is never sent again unasked.
      if (error instanceof Refusal) say(`Airflow refused the run: ${error.message}`);
      else say("No answer came, so the run may or may not exist. Look at the DAG's runs before you try again.");
    }
  }

  // A date that is half typed sends no input event.
  form.addEventListener("input", check);
  form.addEventListener(
    "keyup",
    ({ target }) => target instanceof HTMLInputElement && target.validity.badInput && check(),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (form.querySelector("input:invalid:not([type=time])")) void check();
    else void trigger();
  });
  part("[data-close]").addEventListener("click", () => dialog.close());
  useConnection.subscribe(({ outage }) => !outage && awaitsConnection && dialog.open && check());

  /** Open the dialog on a range, whose bounds are empty or like `2026-03-01 00:00:00`. */
  return function open(range: Record<Bound, string>) {
    form.reset();
    output.replaceChildren();
    for (const bound of ["start", "end"] as const) {
      const [date, time] = inputsOf(bound);
      const [day = "", clock = ""] = range[bound].split(" ");
      date.value = day;
      time.value = clock === "00:00:00" ? "" : clock.slice(0, "00:00:00.000".length);
    }
    dialog.showModal();
    void check();
  };
}
