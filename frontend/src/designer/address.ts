/** The part of the address after `#` says what is open, so that a reload, Back and a bookmark all lead there again. */

import { useSyncExternalStore } from "react";

export interface Place {
  job?: string;
  view?: string;
  step?: string;
}

export const currentPlace = (): Place => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (place: Place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

export function goTo(place: Place): void {
  location.hash = linkTo(place);
}

function subscribe(onChange: () => void) {
  addEventListener("hashchange", onChange);
  return () => removeEventListener("hashchange", onChange);
}

export const usePlace = (part: keyof Place) => useSyncExternalStore(subscribe, () => currentPlace()[part]);
