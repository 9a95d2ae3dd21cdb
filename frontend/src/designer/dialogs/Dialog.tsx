import { type ReactNode, useEffect, useId, useRef, useState } from "react";
import { messageOf, notify } from "../notices.tsx";

interface DialogProps {
  title: string;
  action: string;
  /** This gets the values of the form's named fields. If it fails, the dialog stays open and says why. */
  onSubmit(values: Record<string, string>): Promise<unknown>;
  onClose(): void;
  children: ReactNode;
}

export function Dialog({ title, action, onSubmit, onClose, children }: DialogProps) {
  const heading = useId();
  const [error, setError] = useState("");
  const [isBusy, setBusy] = useState(false);
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  // A dialog that is only removed would not give the focus back to the button that opened it.
  const close = () => dialog.current?.close();

  async function submit(form: HTMLFormElement) {
    setBusy(true);
    try {
      await onSubmit(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)])));
      close();
    } catch (refusal) {
      // The person may have closed the dialog while the server worked.
      if (dialog.current) setError(messageOf(refusal));
      else notify(messageOf(refusal));
      setBusy(false);
    }
  }

  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={heading}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          void submit(event.currentTarget);
        }}
      >
        <h2 id={heading}>{title}</h2>
        {children}
        {error && (
          <p className="notice failed" role="alert">
            {error}
          </p>
        )}
        <footer>
          <button type="button" onClick={close}>
            Cancel
          </button>
          <button type="submit" className="primary" disabled={isBusy}>
            {action}
          </button>
        </footer>
      </form>
    </dialog>
  );
}
