/** A notice tells of something that a person asked for and that could not be done. */

import { createPortal } from "react-dom";
import { create } from "zustand";
import { IconButton } from "../shared/Icon.tsx";

const useNotice = create<{ text: string; tone: "failed" | "complete" }>(() => ({ text: "", tone: "failed" }));
const SHOWN_MS = 12_000;
let timer: ReturnType<typeof setTimeout> | undefined;

export function notify(text: string, tone: "failed" | "complete" = "failed"): void {
  useNotice.setState({ text, tone });
  clearTimeout(timer);
  timer = setTimeout(() => useNotice.setState({ text: "" }), SHOWN_MS);
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** Do what a person asked for, and tell them if it is refused. */
export async function attempt(action: () => unknown): Promise<void> {
  try {
    await action();
  } catch (error) {
    notify(messageOf(error));
  }
}

export function Notice() {
  const { text, tone } = useNotice();
  if (!text) return null;
  // Nothing outside an element that fills the screen is shown.
  return createPortal(
    <div className={`toast ${tone}`} role="alert">
      <p>{text}</p>
      <IconButton icon="x" label="Dismiss" onClick={() => notify("")} />
    </div>,
    document.fullscreenElement ?? document.body,
  );
}
