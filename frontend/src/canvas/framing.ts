/** This hook moves the viewport: to a notable step when the canvas opens, and then to each step that is chosen. */

import { useReactFlow, useViewportStore } from "@xyflow/react";
import { useCallback, useEffect, useEffectEvent, useRef, useState } from "react";
import type { Box } from "./columns.ts";
import { boundsOf, fitting, isReadableIn, opening, revealing } from "./viewport.ts";

export const GLIDE = { duration: 180, interpolate: "linear" } as const;

interface Scene {
  /** Each step in view has its box here, measured from the canvas's origin. */
  boxes: Map<string, Box>;
  foldsAround(key: string): string[];
  notable: string | undefined;
  chosen: string | undefined;
  /** This is where the layout puts the chosen step, so it stays the same during a drag. */
  chosenBox: Box | undefined;
  isDragging: boolean;
}

export function useFraming({ boxes, foldsAround, notable, chosen, chosenBox, isDragging }: Scene) {
  const view = useReactFlow();
  const width = useViewportStore((state) => state.width);
  const height = useViewportStore((state) => state.height);
  const frame = { width, height };
  const bounds = () => boundsOf([...boxes.values()]);
  const [isOpen, setOpen] = useState(false);
  const heightAtOpening = useRef(0);

  /** A child job or a loop that fits in the frame is shown whole, around the wanted step. */
  function boxToShow(key = ""): Box | undefined {
    const around = foldsAround(key).map((outer) => boxes.get(outer));
    return around.find((outer) => outer && isReadableIn(outer, frame)) ?? boxes.get(key);
  }

  function open(box: Box | undefined) {
    const [first] = [...boxes.values()].sort((one, other) => one.x - other.x || one.y - other.y);
    const wanted = box ?? boxToShow(notable) ?? first;
    void view.setViewport(wanted ? opening(bounds(), frame, wanted) : { x: 48, y: height / 3, zoom: 1 });
    heightAtOpening.current = height;
    setOpen(true);
  }

  const show = useEffectEvent((key: string | undefined, isSought = false) => {
    const box = boxToShow(key);
    // After a large change of the frame, as into full screen, the old viewport would leave the graph in a corner.
    const hasNewFrame = Math.abs(height - heightAtOpening.current) > heightAtOpening.current / 4;
    if (!isOpen || hasNewFrame) open(box);
    else if (box && !isDragging)
      void view.setViewport(revealing(bounds(), frame, box, view.getViewport(), isSought), GLIDE);
  });

  // An edit may move the chosen step, and a panel that opens may cover it.
  const chosenPlace = JSON.stringify(chosenBox);
  // biome-ignore lint/correctness/useExhaustiveDependencies: The place is here only to run the effect again.
  useEffect(() => {
    if (width && height && view.viewportInitialized) show(chosen);
  }, [chosen, chosenPlace, width, height, view.viewportInitialized]);

  // A step is revealed after the next render, since a step that has just been unfolded has no box until then.
  const [revealed, setRevealed] = useState<{ key: string }>();
  const reveal = useCallback((key: string) => setRevealed({ key }), []);
  useEffect(() => {
    if (revealed) show(revealed.key, true);
  }, [revealed]);

  return { isOpen, reveal, fit: () => view.setViewport(fitting(bounds(), frame), GLIDE) };
}
