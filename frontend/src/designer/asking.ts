/** These hooks ask the server something, and keep a component up to date with the answer. */

import { useEffect, useEffectEvent, useState } from "react";
import { messageOf } from "./notices.tsx";

export interface Answer<T> {
  /** This is the latest answer. It stays while a newer question is waiting, so that the page does not flicker. */
  value?: T;
  error?: string;
  isWaiting: boolean;
}

/** Ask again whenever `question` changes, once it has stayed the same for `delay`. A null question asks nothing. */
export function useAnswer<T>(question: string | null, ask: (signal: AbortSignal) => Promise<T>, delay = 0): Answer<T> {
  const [answer, setAnswer] = useState<{ question: string; value?: T; error?: string }>();
  const askNow = useEffectEvent(ask);
  // The first question is asked at once, since no one is typing yet.
  const wait = useEffectEvent(() => (answer ? delay : 0));
  useEffect(() => {
    if (question === null) return;
    const asking = new AbortController();
    const timer = setTimeout(async () => {
      const outcome = await askNow(asking.signal).then(
        (value) => ({ value }),
        (error) => ({ error: messageOf(error) }),
      );
      if (!asking.signal.aborted) setAnswer({ question, ...outcome });
    }, wait());
    return () => {
      clearTimeout(timer);
      asking.abort();
    };
  }, [question]);
  return { value: answer?.value, error: answer?.error, isWaiting: question !== null && answer?.question !== question };
}

/** Call `poll` at once, and then after each `interval` while the page is in view. */
export function usePolling(poll: () => Promise<unknown>, interval: number): void {
  const pollNow = useEffectEvent(poll);
  useEffect(() => {
    let timer: ReturnType<typeof setTimeout> | undefined;
    let isStopped = false;
    async function repeat() {
      if (!document.hidden) await pollNow();
      if (!isStopped) timer = setTimeout(repeat, interval);
    }
    void repeat();
    return () => {
      isStopped = true;
      clearTimeout(timer);
    };
  }, [interval]);
}
