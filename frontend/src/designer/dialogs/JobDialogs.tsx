/** These dialogs create, copy and rename a job. */

import { useState } from "react";
import { goTo } from "../address.ts";
import { api, type Schema } from "../api.ts";
import { useAnswer } from "../asking.ts";
import { catalog } from "../catalog.ts";
import { Dialog } from "./Dialog.tsx";

function NameField({ value }: { value?: string }) {
  return (
    <label>
      <span>Name</span>
      <input name="name" defaultValue={value} required autoComplete="off" spellCheck={false} />
    </label>
  );
}

interface NamingProps {
  /** This is the job's present name. */
  name: string;
  onName(wanted: string): Promise<void>;
  onClose(): void;
}

export function CopyDialog({ name, onName, onClose }: NamingProps) {
  return (
    <Dialog title={`Copy ${name}`} action="Copy" onSubmit={(values) => onName(values.name ?? "")} onClose={onClose}>
      <NameField value={name && `${name}_COPY`} />
      <p className="muted">
        The copy has no history and no schedule. It writes the same tables until you change them, and each export needs
        a new path.
      </p>
    </Dialog>
  );
}

export function RenameDialog({ name, onName, onClose }: NamingProps) {
  return (
    <Dialog title={`Rename ${name}`} action="Rename" onSubmit={(values) => onName(values.name ?? "")} onClose={onClose}>
      <NameField value={name} />
      <p className="muted">
        The job keeps its history, and the jobs that name it are mended. Airflow will show a new DAG, which you must
        unpause.
      </p>
    </Dialog>
  );
}

export function NewJobDialog({ schema, onClose }: { schema: Schema; onClose(): void }) {
  const platforms = schema.head.fields.find(({ name }) => name === "jobType")?.choices ?? [];
  const connections = useAnswer("", () => catalog.connections()).value ?? [];
  const [platform, setPlatform] = useState("DUCKDB");
  const own = connections.filter((connection) => connection.platform === platform);
  const isEmbedded = own.some(({ id }) => id === null);

  async function create({ name = "", connection }: Record<string, string>) {
    goTo({ job: (await api.create({ name, platform, connection: connection || null })).path });
  }

  return (
    <Dialog title="New job" action="Create" onSubmit={create} onClose={onClose}>
      <NameField />
      <label>
        <span>Platform</span>
        <select value={platform} onChange={(event) => setPlatform(event.target.value)}>
          {platforms.map((code) => (
            <option key={code}>{code}</option>
          ))}
        </select>
      </label>
      <label>
        <span>Connection</span>
        <input
          key={platform}
          name="connection"
          list="connections"
          defaultValue={isEmbedded ? "" : (own[0]?.id ?? "")}
          placeholder={isEmbedded ? "The embedded database" : "The id of an Airflow connection"}
          autoComplete="off"
        />
        <datalist id="connections">{own.map(({ id }) => id && <option key={id} value={id} />)}</datalist>
      </label>
    </Dialog>
  );
}
