import { BaseEdge, type Edge, type EdgeProps } from "@xyflow/react";
import { createContext, memo, use } from "react";
import { Icon } from "../shared/Icon.tsx";
import type { Arrow, Point } from "./graph.ts";

/** `number` is the place of the arrow among the inputs of a step that has several, and otherwise 0. */
export type FlowArrow = Edge<{ arrow: Arrow; route: Point[]; number: number }, "arrow">;

export const RemoveArrow = createContext<((arrow: Arrow) => void) | undefined>(undefined);

const HANDLE_RADIUS = 5;
const TIP = 6;

/** Join the points with curves that leave and enter each one level. */
function curveThrough(points: Point[]): string {
  return points
    .map(({ x, y }, index) => {
      const from = points[index - 1];
      if (!from) return `M${x} ${y}`;
      const reach = x >= from.x ? (x - from.x) / 2 : Math.min(160, 40 + (from.x - x) / 2);
      return `C${from.x + reach} ${from.y} ${x - reach} ${y} ${x} ${y}`;
    })
    .join("");
}

export const ArrowEdge = memo(function ArrowEdge({ data, selected, ...at }: EdgeProps<FlowArrow>) {
  const remove = use(RemoveArrow);
  const start = { x: at.sourceX - HANDLE_RADIUS, y: at.sourceY };
  const end = { x: at.targetX + HANDLE_RADIUS - TIP, y: at.targetY };
  const route = data?.route ?? [];
  const middle = route[route.length >> 1] ?? { x: (start.x + end.x) / 2, y: (start.y + end.y) / 2 };
  const last = route.at(-1) ?? start;
  return (
    <>
      <BaseEdge path={curveThrough([start, ...route, end])} />
      <path className="tip" d={`M${end.x} ${end.y - 4}l${TIP} 4l${-TIP} 4z`} />
      {data?.number ? (
        <text className="input-number" x={(last.x + end.x) / 2} y={(last.y + end.y) / 2}>
          {data.number}
        </text>
      ) : null}
      {selected && remove && data && (
        <foreignObject x={middle.x - 11} y={middle.y - 11} width={22} height={22}>
          <button
            type="button"
            className="remove-arrow"
            aria-label="Remove the arrow"
            onClick={() => remove(data.arrow)}
          >
            <Icon name="x" size={12} />
          </button>
        </foreignObject>
      )}
    </>
  );
});
