/** This module remembers what the server has said of connections and their tables, until it is told to forget. */

import { api, type Connection, type PlatformWords } from "./api.ts";

const answers = new Map<string, Promise<unknown>>();

function remembered<Question, T>(name: string, ask: (question: Question) => Promise<T>) {
  return (question: Question): Promise<T> => {
    const key = JSON.stringify([name, question]);
    const answer = (answers.get(key) as Promise<T> | undefined) ?? ask(question);
    answers.set(key, answer);
    answer.catch(() => answers.delete(key));
    return answer;
  };
}

export const catalog = {
  connections: remembered<void, Connection[]>("connections", api.connections),
  schemas: remembered("schemas", api.schemas),
  tables: remembered("tables", api.tables),
  columns: remembered("columns", api.columns),
  words: remembered("words", api.words),
  forget: () => answers.clear(),
};

function inPlatformCase(name: string, { folds }: PlatformWords): string {
  if (folds === null) return name;
  return folds === "upper" ? name.toUpperCase() : name.toLowerCase();
}

/** Return a name as SQL must spell it on the platform. */
export function sqlName(name: string, words: PlatformWords): string {
  const { quotes, reserved } = words;
  const folded = inPlatformCase(name, words);
  if (/^[A-Za-z_]\w*$/.test(name) && name === folded && !reserved.includes(name.toLowerCase())) return name;
  const [opening = '"', closing = opening] = quotes;
  return opening + name.replaceAll(closing, closing + closing) + closing;
}

/** Return a step's id as SQL must spell it. A job's SQL knows a step by its id in the platform's own letter case. */
export function sqlId(id: string, words: PlatformWords): string {
  const folded = inPlatformCase(id, words);
  const spelt = sqlName(folded, words);
  return spelt === folded ? id : spelt;
}
