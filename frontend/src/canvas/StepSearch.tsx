import { useState } from "react";
import { Icon } from "../shared/Icon.tsx";
import { matches } from "../shared/words.ts";
import type { FoundStep } from "./graph.ts";
import { toneOf } from "./StepNode.tsx";

const MOST_LISTED = 50;

/** Find a step by its name, kind, table or state, also inside folded steps. */
export function StepSearch({ steps, onFind }: { steps: FoundStep[]; onFind: (key: string) => void }) {
  const [search, setSearch] = useState("");
  const [active, setActive] = useState(0);
  const isExact = ({ step }: FoundStep) => Number(step.key === search.trim());
  const found = search.trim()
    ? steps
        .filter(({ step }) => matches(search, step.key, step.name, step.tag, step.subject, toneOf(step)))
        .sort((one, other) => isExact(other) - isExact(one))
        .slice(0, MOST_LISTED)
    : [];

  function choose(key: string | undefined) {
    if (key === undefined) return;
    setSearch("");
    onFind(key);
  }

  return (
    <div className="step-search">
      <Icon name="search" size={14} />
      <input
        type="search"
        aria-label="Find a step"
        placeholder="Find a step"
        value={search}
        onChange={(event) => {
          setSearch(event.target.value);
          setActive(0);
        }}
        onKeyDown={(event) => {
          const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
          if (move) {
            event.preventDefault();
            setActive(Math.max(0, Math.min(found.length - 1, active + move)));
          } else if (event.key === "Enter") choose(found[active]?.step.key);
        }}
      />
      {search.trim() && (
        <div className="step-matches">
          {found.map(({ step, within }, index) => (
            <button
              type="button"
              key={step.key}
              className={`${toneOf(step)} ${index === active ? "active" : ""}`}
              ref={(button) => (index === active ? button?.scrollIntoView({ block: "nearest" }) : undefined)}
              onClick={() => choose(step.key)}
            >
              <Icon name={step.icon} size={14} />
              {step.name}
              <span className="muted">{within.length ? `in ${within.at(-1)}` : step.subject}</span>
            </button>
          ))}
          {!found.length && <p className="muted">No step matches.</p>}
        </div>
      )}
    </div>
  );
}
