/** This module completes variables in any text, and columns, tables and functions in SQL. */

import type { Completion, CompletionSource } from "@codemirror/autocomplete";
import type { Column } from "../../report/report.ts";
import { SQL_KEYWORDS } from "../../shared/languages.ts";
import type { CheckResult, PlatformWords } from "../api.ts";
import { catalog, sqlId, sqlName } from "../catalog.ts";

export interface SqlScope {
  connection: string | null;
  platform: string;
  /** These are the columns of the steps whose rows this one takes, by their ids. */
  inputs: Map<string, Column[]>;
}

const LONGEST_DETAIL = 40;
const NAMED_TABLE = /\b(?:from|join|update|into)\s+(\w+(?:\.\w+)?)(?:\s+(?:as\s+)?(?!join\b)(\w+))?/gi;
const MOST_TABLES = 10;

// A connection that is down must not keep the other names from being offered.
const orNone = <T>(answer: Promise<T[]>) => answer.catch((): T[] => []);

/** Return the columns of each input, and of each table that the text names, under every name that it has there. */
async function relationsIn(text: string, { inputs, connection }: SqlScope): Promise<Map<string, Column[]>> {
  const found = new Map([...inputs].map(([id, columns]) => [id.toLowerCase(), columns]));
  const named = [...text.matchAll(NAMED_TABLE)].slice(0, MOST_TABLES);
  await Promise.all(
    named.map(async ([, table = "", alias]) => {
      const columns = found.get(table.toLowerCase()) ?? (await orNone(catalog.columns({ connection, table })));
      for (const name of [table.split(".").at(-1), alias])
        if (name && columns.length) found.set(name.toLowerCase(), columns);
    }),
  );
  return found;
}

function columnOptions(columns: Column[], words: PlatformWords): Completion[] {
  const distinct = new Map(columns.map((column) => [column.name, column])).values();
  return [...distinct].map(({ name, type }) => ({ label: name, apply: sqlName(name, words), detail: type, boost: 30 }));
}

async function sqlOptions(text: string, qualifier: string | undefined, scope: SqlScope): Promise<Completion[]> {
  const { connection, platform } = scope;
  const [words, relations, schemas] = await Promise.all([
    catalog.words({ connection, platform }),
    relationsIn(text, scope),
    /\b(from|join|update|into|table)\b/i.test(text) ? orNone(catalog.schemas({ connection })) : [],
  ]);
  if (qualifier !== undefined) {
    const schema = schemas.find((name) => name.toLowerCase() === qualifier);
    const tables = schema ? await orNone(catalog.tables({ connection, schema })) : [];
    return [
      ...columnOptions(relations.get(qualifier) ?? [], words),
      ...tables.map(({ name }) => ({ label: name, apply: sqlName(name, words), detail: "table" })),
    ];
  }
  return [
    ...columnOptions([...relations.values()].flat(), words),
    ...[...scope.inputs.keys()].map((id) => ({ label: id, apply: sqlId(id, words), detail: "step", boost: 20 })),
    ...schemas.map((name) => ({ label: name, apply: sqlName(name, words), detail: "schema", boost: 10 })),
    ...SQL_KEYWORDS.map((label) => ({ label, boost: 5 })),
    ...words.functions.map(({ name, detail }) => ({ label: name, apply: `${name}(`, detail })),
  ];
}

export function completionFor(variables: CheckResult["variables"], scope: SqlScope | null): CompletionSource {
  return async (context) => {
    const variable = context.matchBefore(/\$\w*/);
    if (variable) {
      const options = variables.map(({ name, value }) => ({ label: name, detail: value.slice(0, LONGEST_DETAIL) }));
      return { from: variable.from, options, validFor: /^\$\w*$/ };
    }
    const text = context.state.doc.toString();
    const before = text.slice(Math.max(0, context.pos - 200), context.pos);
    const [, qualifier, word = ""] = /(?:"?([A-Za-z_][\w-]*)"?\.)?(\w*)$/.exec(before) ?? [];
    const isAsked = context.explicit || qualifier !== undefined || /^[A-Za-z_]/.test(word);
    if (!scope || !isAsked || context.tokenBefore(["String", "LineComment", "BlockComment"])) return null;
    // The word that is being typed is left out, since half a table's name is not worth looking up.
    const finished = text.slice(0, context.pos - word.length) + text.slice(context.pos);
    const options = await sqlOptions(finished, qualifier?.toLowerCase(), scope);
    return { from: context.pos - word.length, options, validFor: /^\w*$/ };
  };
}
