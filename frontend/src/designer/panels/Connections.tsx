/** This tree lists the schemas and tables of each connection, as steps that can be added. */

import { type ReactNode, useState } from "react";
import { Icon, IconButton } from "../../shared/Icon.tsx";
import { matches } from "../../shared/words.ts";
import type { TableEntry } from "../api.ts";
import { useAnswer } from "../asking.ts";
import { catalog } from "../catalog.ts";
import { useEditor, useJobState } from "../context.ts";
import { connectionOf } from "../model/steps.ts";
import { Addable, type Adding } from "./Addable.tsx";

const MOST_TABLES = 300;

interface Browsing extends Adding {
  search: string;
  refreshes: number;
}

export function Connections(browsing: Browsing) {
  const own = useJobState(({ document }) => document && connectionOf(document));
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

interface SchemasProps extends Browsing {
  connection: string | null;
  /** The job runs on this connection, so its steps need not name it. */
  isOwn: boolean;
}

function Schemas({ connection, isOwn, search, refreshes, onAdd }: SchemasProps) {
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
