/** These functions choose what part of a graph is in view. */

import { getViewportForBounds, type Viewport } from "@xyflow/react";
import type { Box, Size } from "./columns.ts";

export const LEAST_ZOOM = 0.02;
const LEAST_READABLE_ZOOM = 0.6;
const LEAST_CLICKED_ZOOM = 0.35;
const READING_ZOOM = 0.85;
// The search box lies along the top, and the legend along the bottom.
const MARGIN = { left: 24, right: 24, top: 52, bottom: 36 };

export function boundsOf(boxes: Box[]): Box {
  const [x, y] = [Math.min(...boxes.map((box) => box.x)), Math.min(...boxes.map((box) => box.y))];
  const right = Math.max(...boxes.map((box) => box.x + box.width));
  const bottom = Math.max(...boxes.map((box) => box.y + box.height));
  return { x, y, width: right - x, height: bottom - y };
}

export function fitting(bounds: Box, frame: Size): Viewport {
  const { left, right, top, bottom } = MARGIN;
  const padding = { left: `${left}px`, right: `${right}px`, top: `${top}px`, bottom: `${bottom}px` } as const;
  return getViewportForBounds(bounds, frame.width, frame.height, LEAST_ZOOM, 1, padding);
}

export const isReadableIn = (box: Box, frame: Size) => fitting(box, frame).zoom >= READING_ZOOM;

/** Show the whole graph if its names can then be read. Otherwise show the wanted step, with the graph around it. */
export function opening(bounds: Box, frame: Size, wanted: Box): Viewport {
  const whole = fitting(bounds, frame);
  if (whole.zoom >= LEAST_READABLE_ZOOM) return whole;
  const zoom = READING_ZOOM;
  // The step is centred along an axis, unless that would leave the frame empty past an edge of the graph.
  const along = (start: "x" | "y", length: keyof Size, before: number, after: number) => {
    const centred = (box: Box) => frame[length] / 2 - (box[start] + box[length] / 2) * zoom;
    const atStart = before - bounds[start] * zoom;
    const atEnd = frame[length] - after - (bounds[start] + bounds[length]) * zoom;
    return atEnd > atStart ? centred(bounds) : Math.max(atEnd, Math.min(atStart, centred(wanted)));
  };
  return {
    x: along("x", "width", MARGIN.left, MARGIN.right),
    y: along("y", "height", MARGIN.top, MARGIN.bottom),
    zoom,
  };
}

/**
 * Move as little as will bring the box into view. If it is too small to read there, open on it afresh.
 * A person who clicks on a step has already found it, so only a very small one is zoomed in on.
 */
export function revealing(bounds: Box, frame: Size, box: Box, now: Viewport, isSought: boolean): Viewport {
  if (now.zoom < (isSought ? LEAST_READABLE_ZOOM : LEAST_CLICKED_ZOOM)) return opening(bounds, frame, box);
  const along = (start: "x" | "y", length: keyof Size, before: number, after: number) => {
    const least = before - box[start] * now.zoom;
    const most = frame[length] - after - (box[start] + box[length]) * now.zoom;
    return Math.max(least, Math.min(most, now[start]));
  };
  const [x, y] = [along("x", "width", MARGIN.left, MARGIN.right), along("y", "height", MARGIN.top, MARGIN.bottom)];
  const isFar = Math.abs(x - now.x) > frame.width / 2 || Math.abs(y - now.y) > frame.height / 2;
  return isFar ? opening(bounds, frame, box) : { x, y, zoom: now.zoom };
}
