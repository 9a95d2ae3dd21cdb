import { type ReactNode, useId, useState } from "react";
import { messageOf } from "./notices.tsx";

interface DialogProps {
  title: string;
  action: string;
  /** This gets the values of the form's named fields. If it fails, the dialog stays open and says why. */
  onSubmit(values: Record<string, string>): Promise<unknown>;
  onClose(): void;
  children: ReactNode;
}

const showModal = (dialog: HTMLDialogElement | null) => void (dialog && !dialog.open && dialog.showModal());

export function Dialog({ title, action, onSubmit, onClose, children }: DialogProps) {
  const heading = useId();
  const [error, setError] = useState("");
  const [isBusy, setBusy] = useState(false);

  async function submit(form: HTMLFormElement) {
    setBusy(true);
    try {
      await onSubmit(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)])));
      onClose();
    } catch (refusal) {
      setError(messageOf(refusal));
      setBusy(false);
    }
  }

  return (
    <dialog ref={showModal} onClose={onClose} aria-labelledby={heading}>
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
          <button type="button" onClick={onClose}>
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
