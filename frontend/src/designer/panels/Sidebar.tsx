/** The sidebar offers what can be added to a job: each kind of step, and each table of each connection. */

import { type ReactNode, useState } from "react";
import type { StepGroup } from "../../canvas/graph.ts";
import { Icon, IconButton } from "../../shared/Icon.tsx";
import { matches } from "../../shared/words.ts";
import type { TableEntry } from "../api.ts";
import { useAnswer } from "../asking.ts";
import { catalog } from "../catalog.ts";
import { useEditor, useJobState } from "../context.ts";
import { NEW_STEP_TYPE, type NewStep } from "../model/commands.ts";
import { settingOf } from "../model/steps.ts";
import { Tabs } from "../Tabs.tsx";

const GROUP_TITLES: Record<StepGroup, string> = {
  source: "Sources",
  transform: "Transforms",
  load: "Loads",
  script: "Scripts",
  test: "Tests",
  control: "Control",
};
const MOST_TABLES = 300;
export const SEARCH_ID = "sidebar-search";

interface Adding {
  onAdd(step: NewStep): void;
}

export function Sidebar({ onAdd }: Adding) {
  const { job } = useEditor();
  const [tab, setTab] = useState<"Steps" | "Tables">("Steps");
  const [search, setSearch] = useState("");
  const [refreshes, setRefreshes] = useState(0);
  const rank = (tag: string) =>
    Number(tag.toLowerCase() !== search.trim().toLowerCase()) + Number(!matches(search, tag));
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

/** This adds its step when it is clicked, or dragged to the canvas. */
function Addable({ step, title, onAdd, children }: Adding & { step: NewStep; title: string; children: ReactNode }) {
  return (
    <button
      type="button"
      className="addable"
      title={title}
      draggable
      onDragStart={(event) => event.dataTransfer.setData(NEW_STEP_TYPE, JSON.stringify(step))}
      onClick={() => onAdd(step)}
    >
      {children}
    </button>
  );
}

interface Browsing extends Adding {
  search: string;
  refreshes: number;
}

function Connections(browsing: Browsing) {
  const own = useJobState(({ document }) => (document && settingOf(document, "platformID")) || null);
  // A step has no name for the embedded database, so only a job that runs on it can read its tables.
  const ask = async () =>
    (await catalog.connections()).filter(({ id, has_tables }) => has_tables && (id !== null || own === null));
  return (
    <div className="sidebar-list">
      <Listing question={own} ask={ask} refreshes={browsing.refreshes} none="No connection has tables.">
        {(connections) =>
          connections
            .toSorted((one, other) => Number(other.id === own) - Number(one.id === own))
            .map(({ id, type }) => (
              <Branch key={id} icon="database" name={id ?? "embedded"} note={type} startsOpen={id === own}>
                <Schemas {...browsing} connection={id} isOwn={id === own} />
              </Branch>
            ))
        }
      </Listing>
    </div>
  );
}

function Schemas({
  connection,
  isOwn,
  search,
  refreshes,
  onAdd,
}: Browsing & { connection: string | null; isOwn: boolean }) {
  const named: Record<string, string> = isOwn || !connection ? {} : { connection };

  function tableRows(schema: string, tables: TableEntry[]) {
    const found = tables.filter(({ name }) => matches(search, schema, name));
    const rows = found.slice(0, MOST_TABLES).map(({ name, written }) => {
      const source = { tag: "table", id: name.toLowerCase(), attributes: { name: written, ...named } };
      const target = { tag: "target", id: `load_${name.toLowerCase()}`, attributes: { table: written, ...named } };
      return (
        <div key={name} className="table-row">
          <Addable step={source} title={`Read ${written}`} onAdd={onAdd}>
            <Icon name="table-2" size={13} />
            <span>{name}</span>
          </Addable>
          <IconButton icon="arrow-down-to-line" label={`Load into ${written}`} onClick={() => onAdd(target)} />
        </div>
      );
    });
    return [
      ...rows,
      found.length > MOST_TABLES && (
        <p key="" className="muted">
          Search to see the other {found.length - MOST_TABLES}.
        </p>
      ),
    ];
  }

  return (
    <Listing question={connection} ask={() => catalog.schemas({ connection })} refreshes={refreshes} none="No schemas.">
      {(schemas) =>
        schemas.map((schema) => (
          <Branch key={schema} icon="folder" name={schema} startsOpen={schemas.length <= 5}>
            <Listing
              question={schema}
              ask={() => catalog.tables({ connection, schema })}
              refreshes={refreshes}
              none="No tables."
            >
              {(tables) => tableRows(schema, tables)}
            </Listing>
          </Branch>
        ))
      }
    </Listing>
  );
}

interface BranchProps {
  icon: string;
  name: string;
  note?: string;
  startsOpen: boolean;
  children: ReactNode;
}

/** Its children are made only once it is open, so a connection is not reached until a person asks for it. */
function Branch({ icon, name, note, startsOpen, children }: BranchProps) {
  const [isOpen, setOpen] = useState(startsOpen);
  return (
    <div className="branch">
      <button type="button" className="addable" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        <Icon name={isOpen ? "chevron-down" : "chevron-right"} size={12} />
        <Icon name={icon} size={13} />
        <span>{name}</span>
        {note && <small className="muted end">{note}</small>}
      </button>
      {isOpen && <div>{children}</div>}
    </div>
  );
}

interface ListingProps<T> {
  question: string | null;
  ask(): Promise<T[]>;
  refreshes: number;
  none: string;
  children(items: T[]): ReactNode;
}

function Listing<T>({ question, ask, refreshes, none, children }: ListingProps<T>) {
  const { generation } = useEditor();
  const { value, error } = useAnswer(JSON.stringify([question, refreshes, generation]), ask);
  if (error) return <p className="notice failed">{error}</p>;
  return value?.length ? children(value) : <p className="muted">{value ? none : "Loading…"}</p>;
}
