import type { ReactNode } from "react";
import { NEW_STEP_TYPE, type NewStep } from "../model/commands.ts";

export interface Adding {
  onAdd(step: NewStep): void;
}

interface AddableProps extends Adding {
  step: NewStep;
  title: string;
  children: ReactNode;
}

/** This adds its step when it is clicked, or dragged to the canvas. */
export function Addable({ step, title, onAdd, children }: AddableProps) {
  return (
    <button
      type="button"
      className="addable"
      title={title}
      draggable
      onDragStart={(event) => event.dataTransfer.setData(NEW_STEP_TYPE, JSON.stringify(step))}
      onClick={() => onAdd(step)}
    >
      {children}
    </button>
  );
}
