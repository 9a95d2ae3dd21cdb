/** The sidebar offers what can be added to a job: each kind of step, and each table of each connection. */

import { useState } from "react";
import type { StepGroup } from "../../canvas/graph.ts";
import { Icon, IconButton } from "../../shared/Icon.tsx";
import { matches } from "../../shared/words.ts";
import { catalog } from "../catalog.ts";
import { useEditor } from "../context.ts";
import { focusForm } from "../focus.ts";
import { Tabs } from "../Tabs.tsx";
import { Addable, type Adding } from "./Addable.tsx";
import { Connections } from "./Connections.tsx";

const GROUP_TITLES: Record<StepGroup, string> = {
  source: "Sources",
  transform: "Transforms",
  load: "Loads",
  script: "Scripts",
  test: "Tests",
  control: "Control",
};
export const SEARCH_ID = "sidebar-search";

export function Sidebar({ onAdd }: Adding) {
  const { job } = useEditor();
  const [tab, setTab] = useState<"Steps" | "Tables">("Steps");
  const [search, setSearch] = useState("");
  const [refreshes, setRefreshes] = useState(0);
  // Enter adds the first match, so a match in the tag comes before one in the description.
  function rank(tag: string): number {
    if (tag.toLowerCase() === search.trim().toLowerCase()) return 0;
    return matches(search, tag) ? 1 : 2;
  }
  const found = job.schema.steps
    .filter(({ tag, doc }) => matches(search, tag, doc))
    .sort((one, other) => rank(one.tag) - rank(other.tag));
  const groups = search.trim()
    ? [{ title: "Matches", steps: found }]
    : Object.entries(GROUP_TITLES).map(([group, title]) => ({
        title,
        steps: found.filter((step) => step.group === group),
      }));

  function addFirst() {
    if (tab !== "Steps" || !search.trim() || !found[0]) return;
    onAdd({ tag: found[0].tag });
    setSearch("");
    focusForm();
  }

  function refresh() {
    catalog.forget();
    setRefreshes(refreshes + 1);
  }

  return (
    <nav className="sidebar" aria-label="Add to the job">
      <header>
        <Tabs
          names={["Steps", "Tables"] as const}
          chosen={tab}
          onChoose={(name) => {
            setTab(name);
            setSearch("");
          }}
        />
        {tab === "Tables" && (
          <span className="end">
            <IconButton icon="refresh-cw" label="Read the tables again" onClick={refresh} />
          </span>
        )}
      </header>
      <input
        id={SEARCH_ID}
        type="search"
        aria-label={`Search ${tab.toLowerCase()}`}
        placeholder={tab === "Steps" ? "Search steps  ( / )" : "Search open schemas"}
        value={search}
        onChange={(event) => setSearch(event.target.value)}
        onKeyDown={(event) => event.key === "Enter" && !event.ctrlKey && !event.metaKey && addFirst()}
      />
      <div className="sidebar-list" hidden={tab !== "Steps"}>
        {groups.map(({ title, steps }) => (
          <section key={title}>
            <h4>{steps.length ? title : search.trim() && "No step matches"}</h4>
            {steps.map(({ tag, doc, icon, group }) => (
              <Addable key={tag} step={{ tag }} title={doc.replaceAll("`", "")} onAdd={onAdd}>
                <span className={`tile group-${group}`}>
                  <Icon name={icon} size={13} />
                </span>
                {tag}
              </Addable>
            ))}
          </section>
        ))}
      </div>
      {tab === "Tables" && <Connections search={search} refreshes={refreshes} onAdd={onAdd} />}
    </nav>
  );
}
