/** This module remembers what the server has said of connections and their tables, until it is told to forget. */

import { api, type PlatformWords } from "./api.ts";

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
  connections: remembered<void, Awaited<ReturnType<typeof api.connections>>>("connections", api.connections),
  schemas: remembered("schemas", api.schemas),
  tables: remembered("tables", api.tables),
  columns: remembered("columns", api.columns),
  words: remembered("words", api.words),
  forget: () => answers.clear(),
};

/** Return a name as SQL must spell it on the platform. */
export function sqlName(name: string, { quotes, folds, reserved }: PlatformWords): string {
  const folded = folds === "upper" ? name.toUpperCase() : folds === "lower" ? name.toLowerCase() : name;
  if (/^[A-Za-z_]\w*$/.test(name) && name === folded && !reserved.includes(name.toLowerCase())) return name;
  const [opening = '"', closing = opening] = quotes;
  return opening + name.replaceAll(closing, closing + closing) + closing;
}

/** Return a step's id as SQL must spell it. A job's SQL knows a step by its id in the platform's own letter case. */
export function sqlId(id: string, words: PlatformWords): string {
  const folded = words.folds === "upper" ? id.toUpperCase() : words.folds === "lower" ? id.toLowerCase() : id;
  const spelt = sqlName(folded, words);
  return spelt === folded ? id : spelt;
}
