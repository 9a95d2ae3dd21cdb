/** Every request goes through here, so that a lost connection or an expired sign-in is noticed wherever it strikes. */

import { useEffect, useState } from "react";
import { create } from "zustand";

const TIMEOUT_MS = 60_000;
const GATEWAY_ERRORS = [502, 503, 504];

export const OUTAGES = {
  unreachable: "Airflow cannot be reached, so this page may be out of date. It keeps trying.",
  "signed out": "Your sign-in has expired, so this page may be out of date.",
};

interface Connection {
  outage?: keyof typeof OUTAGES;
  /** This counts the outages that have ended. Whatever failed during one is fetched again. */
  recoveries: number;
}

export const useConnection = create<Connection>(() => ({ recoveries: 0 }));

/** The server was reached, and refused. The message is the reason that it gave. */
export class Refusal extends Error {}

export const parseHtml = (text: string) => new DOMParser().parseFromString(text, "text/html");

/** Return the body of the answer, or throw a `Refusal` or an error that names the outage. */
export async function request(address: string, options: RequestInit = {}): Promise<string> {
  let response: Response;
  let text: string;
  try {
    response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
    text = await response.text();
  } catch {
    return fail("unreachable");
  }
  if (GATEWAY_ERRORS.includes(response.status)) return fail("unreachable");
  if (response.status === 401) return fail("signed out");
  const { outage, recoveries } = useConnection.getState();
  if (outage) useConnection.setState({ outage: undefined, recoveries: recoveries + 1 });
  if (!response.ok) throw new Refusal(reasonIn(text) || `Airflow answered ${response.status} ${response.statusText}.`);
  return text;
}

function fail(outage: keyof typeof OUTAGES): never {
  useConnection.setState({ outage });
  throw new Error(outage === "unreachable" ? "Airflow cannot be reached." : "Your sign-in has expired.");
}

/** The page's own routes refuse in HTML, and Airflow's API in JSON. */
function reasonIn(text: string): string | undefined {
  try {
    const { detail } = JSON.parse(text);
    return typeof detail === "string" ? detail : JSON.stringify(detail);
  } catch {
    return parseHtml(text).querySelector(".message")?.textContent;
  }
}

interface Fetched<Value> {
  address?: string;
  value?: Value;
  error?: string;
}

/** Fetch JSON again whenever the address or `revision` changes. The last answer stays until the next has come. */
export function useJson<Value>(address: string, revision: string): Fetched<Value> {
  const [fetched, setFetched] = useState<Fetched<Value>>({});
  const [tries, setTries] = useState(0);
  // biome-ignore lint/correctness/useExhaustiveDependencies: The revision and the tries only run the effect again.
  useEffect(() => {
    let isWanted = true;
    let stopWaiting = () => {};
    request(address, { headers: { Accept: "application/json" } })
      .then((text) => isWanted && setFetched({ address, value: JSON.parse(text) }))
      .catch((error: Error) => {
        if (!isWanted) return;
        setFetched((last) => (last.address === address && last.value ? last : { address, error: error.message }));
        stopWaiting = useConnection.subscribe(({ outage }) => outage || setTries(tries + 1));
      });
    return () => {
      isWanted = false;
      stopWaiting();
    };
  }, [address, revision, tries]);
  return fetched;
}
