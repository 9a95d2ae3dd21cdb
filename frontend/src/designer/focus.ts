/** These functions move the focus, so that the keyboard can go on from where an edit has left it. */

const FIELDS = "input:not([type=checkbox]), select, .cm-content";

/** The element exists only once React has drawn the edit, so it is looked for in the next frame. */
function focusSoon(find: () => Element | null | undefined): void {
  const before = document.activeElement;
  requestAnimationFrame(() => {
    const found = find();
    // A person who has moved on meanwhile is left where they are.
    const hasMoved = ![before, document.body].includes(document.activeElement);
    if (found instanceof HTMLElement && !hasMoved) found.focus();
  });
}

/** Go to the first field of the row that has just been added to the end of a list. */
export const focusNewRow = (list: Element | null, rows: string) =>
  focusSoon(() => [...(list?.querySelectorAll(rows) ?? [])].at(-1)?.querySelector(FIELDS));

/** Go to the first field of the chosen step's form that is not a list of steps. */
export const focusForm = () =>
  focusSoon(() =>
    [...document.querySelectorAll(`.inspector .form :is(${FIELDS})`)].find((field) => !field.closest(".names")),
  );

/** Go back to the canvas, where the keys for steps work. */
export function focusCanvas(): void {
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
  document.querySelector<HTMLElement>(".react-flow__node.selected")?.focus({ preventScroll: true });
}
