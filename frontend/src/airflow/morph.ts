/**
 * Make an element like a newer copy of it, by changing only what differs.
 *
 * That keeps scroll positions, the focus and open `<details>`. What an element with `data-keep` holds is left alone.
 */
export function morph(old: Element, fresh: Element) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
    // An input that a person has used no longer follows its attributes.
    if (old instanceof HTMLInputElement && name === "value") old.value = old.defaultValue;
    if (old instanceof HTMLInputElement && name === "checked") old.checked = old.defaultChecked;
  }
  if (!old.hasAttribute("data-keep")) morphChildren(old, fresh);
}

const idOf = (node: Node) => (node instanceof Element ? node.id : "");

function morphChildren(old: Element, fresh: Element) {
  const byId = new Map([...old.children].filter(idOf).map((child) => [child.id, child]));
  let next = old.firstChild;
  function removeUpTo(end: Node | null) {
    while (next && next !== end) {
      const removed = next;
      next = next.nextSibling;
      byId.delete(idOf(removed));
      removed.remove();
    }
  }
  for (const wanted of [...fresh.childNodes]) {
    const match = idOf(wanted) ? byId.get(idOf(wanted)) : next && !idOf(next) && next;
    if (!match || match.nodeName !== wanted.nodeName) {
      old.insertBefore(wanted, next);
      continue;
    }
    removeUpTo(match);
    byId.delete(idOf(match));
    next = match.nextSibling;
    if (match instanceof Element && wanted instanceof Element) morph(match, wanted);
    else if (match.nodeValue !== wanted.nodeValue) match.nodeValue = wanted.nodeValue;
  }
  removeUpTo(null);
}
