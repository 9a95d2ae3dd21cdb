/** The canvas draws a draft from its own text at once, and adds what the server has said about it as that comes. */

import type { Graph, GraphStep } from "../../canvas/graph.ts";
import type { Column } from "../../report/report.ts";
import { counted } from "../../shared/words.ts";
import type { Fault, Schema } from "../api.ts";
import { attributeOf, textOf, type XmlDocument } from "../xml/parse.ts";
import { arrowsOf, type WrittenStep } from "./steps.ts";

export interface Findings {
  faults: Fault[];
  columns: Map<string, Column[]>;
  /** This is the graph of the last check that could read the whole job. */
  checked: Graph | null;
  /** This is the graph of the job's latest run. */
  ran: Graph | null;
}

const LONGEST_EXCERPT = 80;

export const faultText = ({ cause, remedy }: Fault) => (remedy ? `${cause}; ${remedy}` : cause);

const byKey = (graph: Graph | null) => new Map(graph?.steps.map((step) => [step.key, step]));

function excerptOf(document: XmlDocument, { element }: WrittenStep): string {
  const text = [element, ...element.children].map((each) => attributeOf(each, "name") || textOf(document, each).trim());
  return text
    .filter(Boolean)
    .join(", ")
    .slice(0, 4 * LONGEST_EXCERPT)
    .replace(/\s+/g, " ")
    .slice(0, LONGEST_EXCERPT);
}

export function graphOf(document: XmlDocument, steps: WrittenStep[], schema: Schema, findings: Findings): Graph {
  const [checked, ran] = [byKey(findings.checked), byKey(findings.ran)];
  const faultsAt = Map.groupBy(findings.faults, (fault) => fault.step);

  function drawn(step: WrittenStep): GraphStep {
    const { key, id, element } = step;
    const { tag, icon, group, gives_rows } = step.schema;
    const enabled = attributeOf(element, "enabled").trim();
    // Only the server knows the value of a variable.
    const isDisabled = enabled.includes("$")
      ? checked.get(key)?.state === "disabled"
      : /^(false|no|off|0)$/i.test(enabled);
    const inRun =
      isDisabled || ran.get(key)?.tag !== tag || ran.get(key)?.state === "disabled" ? undefined : ran.get(key);
    const columns = findings.columns.get(id);
    const atRest = columns && gives_rows ? counted(columns.length, "column") : attributeOf(element, "mode");
    const faults = faultsAt.get(id) ?? [];
    return {
      key,
      name: attributeOf(element, "label") || id || "(no id)",
      tag,
      subject: schema.subjects.map((name) => attributeOf(element, name)).find(Boolean) ?? "",
      excerpt: excerptOf(document, step),
      icon,
      group,
      gives_rows,
      state: isDisabled ? "disabled" : (inRun?.state ?? "idle"),
      result: isDisabled ? "disabled" : (!gives_rows && inRun?.result) || atRest,
      tasks: [],
      change: null,
      inner: inRun?.inner ?? checked.get(key)?.inner ?? null,
      faults: faults.filter((fault) => !fault.is_warning).map(faultText),
      warnings: faults.filter((fault) => fault.is_warning).map(faultText),
    };
  }

  const written = arrowsOf(steps);
  const joined = new Set(written.map(({ source, target }) => `${source} ${target}`));
  const inferred = (findings.checked?.arrows ?? []).filter(
    ({ source, target, kind }) => kind === "inferred" && !joined.has(`${source} ${target}`),
  );
  return { steps: steps.map(drawn), arrows: [...written, ...inferred] };
}
