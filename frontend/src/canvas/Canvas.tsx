/** The canvas draws a job's graph. It is read-only in Airflow, and the designer gives it `editing`. */

import "@xyflow/react/dist/base.css";
import "./canvas.css";
import { ReactFlowProvider } from "@xyflow/react";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { ErrorBoundary } from "../shared/ErrorBoundary.tsx";
import { IconButton } from "../shared/Icon.tsx";
import { Drawing, type DrawingProps } from "./Drawing.tsx";

interface CanvasProps extends DrawingProps {
  /** This is shown beside the graph, and stays with it in full screen. */
  aside?: ReactNode;
}

/** The canvas fills its parent, which must have a height. Give it a new `key` to open it afresh on another graph. */
export function Canvas(props: CanvasProps) {
  const frame = useRef<HTMLDivElement>(null);
  const [isFull, setFull] = useState(false);

  // The class alone fills the window, which is all that a frame without the right to full screen can do.
  function toggleFull() {
    setFull(!isFull);
    if (document.fullscreenElement) void document.exitFullscreen();
    else if (!isFull && document.fullscreenEnabled) void frame.current?.requestFullscreen();
  }

  useEffect(() => {
    const follow = () => setFull(Boolean(document.fullscreenElement));
    const leave = ({ key }: KeyboardEvent) => key === "Escape" && setFull(false);
    document.addEventListener("fullscreenchange", follow);
    document.addEventListener("keydown", leave);
    return () => {
      document.removeEventListener("fullscreenchange", follow);
      document.removeEventListener("keydown", leave);
    };
  }, []);

  const label = isFull ? "Leave full screen" : "Full screen";
  const fullScreen = <IconButton icon={isFull ? "minimize-2" : "maximize-2"} label={label} onClick={toggleFull} />;
  return (
    <div className={`canvas ${isFull ? "full" : ""}`} ref={frame}>
      <div className="canvas-parts">
        <ErrorBoundary retryOn={[props.graph, props.positions]}>
          <ReactFlowProvider>
            <Drawing {...props} fullScreen={fullScreen} />
          </ReactFlowProvider>
        </ErrorBoundary>
        {props.aside && (
          <aside className="canvas-aside">
            <ErrorBoundary retryOn={[props.graph, props.selected]}>{props.aside}</ErrorBoundary>
          </aside>
        )}
      </div>
    </div>
  );
}
