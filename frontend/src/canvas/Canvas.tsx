/** The canvas draws a job's graph. It is read-only in Airflow, and the designer gives it `editing`. */

import "@xyflow/react/dist/base.css";
import "./canvas.css";
import {
  type EdgeChangeset,
  MiniMap,
  type NodeChangeset,
  type OnConnectEnd,
  Panel,
  ReactFlow,
  ReactFlowProvider,
  useReactFlow,
  useViewportStore,
} from "@xyflow/react";
import {
  type DragEvent,
  type ReactNode,
  useCallback,
  useEffect,
  useEffectEvent,
  useMemo,
  useRef,
  useState,
} from "react";
import { IconButton } from "../shared/Icon.tsx";
import { ArrowEdge, type FlowArrow, RemoveArrow } from "./ArrowEdge.tsx";
import { STEP_HEIGHT } from "./columns.ts";
import { ARROW_NAMES, flowOf, reuser } from "./flow.ts";
import { type Arrow, allSteps, failedStep, firstIn, type Graph, type Point, type Positions } from "./graph.ts";
import { layOut } from "./layout.ts";
import { type FlowStep, StepNode, ToggleFold, toneOf } from "./StepNode.tsx";
import { StepSearch } from "./StepSearch.tsx";
import { boundsOf, fitting, isReadableIn, LEAST_ZOOM, opening, revealing } from "./viewport.ts";

export interface Editing {
  connect(source: string, target: string, onFailure: boolean): void;
  removeArrow(arrow: Arrow): void;
  /** This gets the places of all the steps, once a person has moved some. */
  place(positions: Positions): void;
  /** Something was dropped at a point, or on a step. `positions` has the present places of all the steps. */
  drop(data: DataTransfer, at: Point, onStep: string | undefined, positions: Positions): void;
}

export interface CanvasProps {
  graph: Graph;
  /** These are the keys of the chosen steps and arrows. A single chosen step is unfolded and brought into view. */
  selected: readonly string[];
  onSelect(keys: string[]): void;
  positions?: Positions;
  editing?: Editing;
  /** This is shown beside the graph, and stays with it in full screen. */
  aside?: ReactNode;
  /** These buttons join the canvas's own. */
  tools?: ReactNode;
}

const NODE_TYPES = { step: StepNode };
const EDGE_TYPES = { arrow: ArrowEdge };
const SELECTION_KEYS = ["Shift", "Control", "Meta"];
const STEPS_FOR_MINIMAP = 12;
const ZOOM_FOR_DETAIL = 0.25;
const [MOST_DRAWN, MOST_DRAWN_FROM_AFAR] = [100, 1000];
const GLIDE = { duration: 180, interpolate: "linear" } as const;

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
        <ReactFlowProvider>
          <Drawing {...props} fullScreen={fullScreen} />
        </ReactFlowProvider>
        {props.aside && <aside className="canvas-aside">{props.aside}</aside>}
      </div>
    </div>
  );
}

const stepAt = (x: number, y: number) =>
  document.elementFromPoint(x, y)?.closest<HTMLElement>("[data-step]")?.dataset.step;

function Drawing({
  graph,
  selected,
  onSelect,
  positions,
  editing,
  tools,
  fullScreen,
}: CanvasProps & { fullScreen: ReactNode }) {
  const view = useReactFlow();
  const width = useViewportStore((state) => state.width);
  const height = useViewportStore((state) => state.height);
  const isFar = useViewportStore((state) => state.transform[2] < ZOOM_FOR_DETAIL);

  const steps = useMemo(() => allSteps(graph), [graph]);
  const foldsAround = (key?: string) => steps.find(({ step }) => step.key === key)?.within ?? [];
  const chosen = selected.length === 1 ? selected[0] : undefined;
  const [notable] = useState(() => {
    const changed = steps.findLast(({ step }) => step.change)?.step;
    return chosen ?? (failedStep(graph) ?? firstIn(graph, ["running", "warned"]) ?? changed)?.key;
  });
  const [opened, setOpened] = useState(() => foldsAround(notable));
  const closedAround = foldsAround(chosen).filter((key) => !opened.includes(key));
  if (closedAround.length) setOpened([...opened, ...closedAround]);

  const [dragged, setDragged] = useState<Positions>({});
  const [reuse] = useState(() => ({ nodes: reuser<FlowStep>(), edges: reuser<FlowArrow>() }));
  const layout = useMemo(() => layOut(graph, new Set(opened), positions), [graph, opened, positions]);
  const isEditable = Boolean(editing);
  const { nodes, edges, boxes } = useMemo(() => {
    const flow = flowOf(graph, layout, new Set(selected), dragged, isEditable);
    return { ...flow, nodes: reuse.nodes(flow.nodes), edges: reuse.edges(flow.edges) };
  }, [graph, layout, selected, dragged, isEditable, reuse]);

  const [isOpen, setOpen] = useState(false);
  const [unfolding, setUnfolding] = useState<{ key: string }>();
  const openedHeight = useRef(0);
  const bounds = () => boundsOf([...boxes.values()]);
  const show = useEffectEvent((key: string | undefined) => {
    const frame = { width, height };
    // A child job or a loop that fits in the frame is shown whole, around the wanted step.
    const boxOf = (wanted = "") =>
      foldsAround(wanted)
        .map((outer) => boxes.get(outer))
        .find((outer) => outer && isReadableIn(outer, frame)) ?? boxes.get(wanted);
    const box = boxOf(key);
    // After a large change of the frame, as into full screen, the old viewport would leave the graph in a corner.
    const hasNewFrame = Math.abs(height - openedHeight.current) > openedHeight.current / 4;
    if (!isOpen || hasNewFrame) {
      openedHeight.current = height;
      const [first] = [...boxes.values()].sort((one, other) => one.x - other.x || one.y - other.y);
      const wanted = box ?? boxOf(notable) ?? first;
      if (wanted) void view.setViewport(opening(bounds(), frame, wanted));
      else void view.setViewport({ x: 48, y: height / 3, zoom: 1 });
      setOpen(true);
    } else if (box && !Object.keys(dragged).length) {
      void view.setViewport(revealing(bounds(), frame, box, view.getViewport()), GLIDE);
    }
  });
  // An edit may move the chosen step, and a panel that opens may cover it.
  const chosenBox = JSON.stringify(layout.boxes.get(chosen ?? ""));
  // biome-ignore lint/correctness/useExhaustiveDependencies: The box is here only to run the effect again.
  useEffect(() => {
    if (width && height && view.viewportInitialized) show(chosen);
  }, [chosen, chosenBox, width, height, view.viewportInitialized]);
  useEffect(() => unfolding && show(unfolding.key), [unfolding]);

  // React Flow reports the nodes and the edges of one gesture apart, before the new selection can come back as a prop.
  const latest = useRef({ selected, onSelect, foldsAround });
  latest.current = { selected, onSelect, foldsAround };
  function select(changes: NodeChangeset<FlowStep> | EdgeChangeset<FlowArrow>) {
    const selections = changes.toArray().filter((change) => change.type === "select");
    if (!selections.length) return;
    const keys = new Set(latest.current.selected);
    for (const change of selections) change.selected ? keys.add(change.id) : keys.delete(change.id);
    latest.current.selected = [...keys];
    onSelect([...keys]);
  }

  const toggleFold = useCallback((key: string) => {
    const { selected, onSelect, foldsAround } = latest.current;
    if (selected.some((other) => foldsAround(other).includes(key))) onSelect([key]);
    setOpened((keys) => (keys.includes(key) ? keys.filter((other) => other !== key) : [...keys, key]));
    setUnfolding({ key });
  }, []);

  /** Places are kept as they are with every step folded, so unfolding one changes none. */
  function placesWith(moved: Positions): Positions {
    const places = [...layOut(graph, new Set(), positions).boxes].map(([key, folded]): [string, Point] => {
      const from = layout.boxes.get(key) ?? folded;
      const to = (Object.hasOwn(moved, key) && moved[key]) || from;
      return [key, { x: Math.round(folded.x + to.x - from.x), y: Math.round(folded.y + to.y - from.y) }];
    });
    return Object.fromEntries(places);
  }

  function changeNodes(changes: NodeChangeset<FlowStep>) {
    select(changes);
    const moves = changes.getByType("position");
    if (!moves.length) return;
    const moved = Object.fromEntries(moves.flatMap(({ id, position }) => (position ? [[id, position]] : [])));
    if (moves.some((move) => move.dragging)) return setDragged(moved);
    editing?.place(placesWith(moved));
    setDragged({});
  }

  // An arrow may be dropped anywhere on a step, and not only on its handle.
  const endArrow: OnConnectEnd = (event, { fromNode, fromHandle }) => {
    const pointer = "changedTouches" in event ? event.changedTouches[0] : event;
    const target = pointer && stepAt(pointer.clientX, pointer.clientY);
    if (fromNode && target && target !== fromNode.id)
      editing?.connect(fromNode.id, target, fromHandle?.id === "failure");
  };

  function drop(event: DragEvent) {
    event.preventDefault();
    const { x, y } = view.screenToFlowPosition({ x: event.clientX, y: event.clientY });
    const corner = { x: Math.round(x - 24), y: Math.round(y - STEP_HEIGHT / 2) };
    editing?.drop(event.dataTransfer, corner, stepAt(event.clientX, event.clientY), placesWith({}));
  }

  const kinds = new Set(edges.map((edge) => edge.data?.arrow.kind));
  const legend = Object.entries(ARROW_NAMES).filter(([kind]) => (kinds as Set<unknown>).has(kind));
  return (
    <ToggleFold value={toggleFold}>
      <RemoveArrow value={editing?.removeArrow}>
        <ReactFlow
          className={`${isFar ? "far" : ""} ${isOpen ? "is-open" : ""} ${editing ? "editable" : ""}`}
          aria-label="The job's steps"
          nodes={nodes}
          edges={edges}
          nodeTypes={NODE_TYPES}
          edgeTypes={EDGE_TYPES}
          onNodesChange={changeNodes}
          onEdgesChange={select}
          onConnectEnd={endArrow}
          onDragOver={editing && ((event) => event.preventDefault())}
          onDrop={editing && drop}
          minZoom={LEAST_ZOOM}
          maxZoom={1.75}
          deleteKeyCode={null}
          selectionKeyCode={editing ? "Shift" : null}
          multiSelectionKeyCode={editing ? SELECTION_KEYS : null}
          panActivationKeyCode={null}
          nodeDragThreshold={4}
          connectOnClick={false}
          zoomOnDoubleClick={false}
          elevateNodesOnSelect={false}
          // The keyboard can reach only the steps that are drawn. From afar, drawing all is faster than sorting them out.
          onlyRenderVisibleElements={nodes.length > (isFar ? MOST_DRAWN_FROM_AFAR : MOST_DRAWN)}
          attributionPosition="bottom-right"
        >
          <Panel position="top-left">
            <StepSearch
              steps={steps}
              onFind={(key) => {
                onSelect([key]);
                setUnfolding({ key });
              }}
            />
          </Panel>
          <Panel position="top-right" className="canvas-tools">
            {tools}
            <IconButton icon="minus" label="Zoom out" onClick={() => view.zoomOut(GLIDE)} />
            <IconButton icon="plus" label="Zoom in" onClick={() => view.zoomIn(GLIDE)} />
            <button
              type="button"
              className="quiet fit"
              aria-label="Fit to view"
              disabled={!nodes.length}
              onClick={() => view.setViewport(fitting(bounds(), { width, height }), GLIDE)}
            >
              Fit
            </button>
            {fullScreen}
          </Panel>
          <Panel position="bottom-left" className="canvas-legend">
            {legend.map(([kind, name]) => (
              <span key={kind} className={kind}>
                {name}
              </span>
            ))}
          </Panel>
          {nodes.length >= STEPS_FOR_MINIMAP && (
            <MiniMap<FlowStep>
              pannable
              zoomable
              width={150}
              height={92}
              nodeBorderRadius={12}
              nodeClassName={minimapClass}
              onClick={(_, { x, y }) => view.setCenter(x, y, { zoom: view.getZoom() })}
            />
          )}
        </ReactFlow>
      </RemoveArrow>
    </ToggleFold>
  );
}

const minimapClass = ({ data }: FlowStep) => `${toneOf(data.step)} ${data.isUnfolded ? "unfolded" : ""}`;
