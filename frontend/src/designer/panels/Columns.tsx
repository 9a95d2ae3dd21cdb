/** This panel shows a step's input columns beside its output. If the step computes columns, they are edited here. */

import { useState } from "react";
import type { Column } from "../../report/report.ts";
import { Icon } from "../../shared/Icon.tsx";
import { matches } from "../../shared/words.ts";
import type { ElementSchema, FieldSchema } from "../api.ts";
import { catalog, sqlId, sqlName } from "../catalog.ts";
import { useEditor } from "../context.ts";
import { focusNewRow } from "../focus.ts";
import { RowButtons, slotOf } from "../forms/ElementForm.tsx";
import { ValueEditor } from "../forms/ValueEditor.tsx";
import { addChild, childrenTagged, elementAt, readSlot, withName, writeSlot } from "../model/fields.ts";
import { connectionOf, expressionsOf, inputsOf, settingOf, type WrittenStep } from "../model/steps.ts";
import { attempt } from "../notices.tsx";
import { attributeOf, type XmlDocument } from "../xml/parse.ts";

export function Columns({ document, step }: { document: XmlDocument; step: WrittenStep }) {
  const { job, columns } = useEditor();
  const [search, setSearch] = useState("");
  const [inputs, expressions] = [inputsOf(step), expressionsOf(step)];
  const output = columns.get(step.id);

  async function addColumn({ tag }: ElementSchema, input: string, { name }: Column) {
    // In a step that groups its rows, an input's column can be kept only by grouping by it.
    if (step.schema.fields.some((field) => field.name === "groupBy")) {
      const slot = { path: step.path, attribute: "groupBy", language: "text", isImplied: false } as const;
      return job.edit((base) => writeSlot(base, slot, withName(readSlot(base, slot), name)));
    }
    const isSame = (other: string) => other.toLowerCase() === name.toLowerCase();
    const written = childrenTagged(step.element, tag);
    const isTaken = written.some((element) => isSame(attributeOf(element, "name")));
    const isAmbiguous = inputs.some(
      (other) => other !== input && columns.get(other)?.some((each) => isSame(each.name)),
    );
    const on = { connection: connectionOf(document), platform: settingOf(document, "jobType") };
    const words = isTaken || isAmbiguous ? await catalog.words(on) : null;
    // A column without an expression is the input's column of that name.
    const expression = words ? `${sqlId(input, words)}.${sqlName(name, words)}` : "";
    job.edit((base) => {
      const path = [...step.path, { tag, index: childrenTagged(elementAt(base, step.path), tag).length }];
      const added = addChild(base, step.path, tag, { name: isTaken ? `${input}_${name}` : name });
      return writeSlot(added, { path, attribute: null, language: "sql", isImplied: false }, expression);
    });
  }

  return (
    <div className="columns">
      {inputs.length > 0 && (
        <section aria-label="Input columns">
          <header>
            <h4>Input</h4>
            <input
              type="search"
              aria-label="Find a column"
              placeholder="Find"
              value={search}
              onChange={(event) => setSearch(event.target.value)}
            />
          </header>
          {inputs.map((input) => (
            <div key={input}>
              {inputs.length > 1 && <p className="muted">{input}</p>}
              <ColumnList
                columns={columns.get(input)?.filter(({ name }) => matches(search, name))}
                onAdd={expressions && ((column) => attempt(() => addColumn(expressions, input, column)))}
              />
            </div>
          ))}
        </section>
      )}
      {step.schema.gives_rows && (
        <section className="output" aria-label="Output columns">
          <header>
            <h4>Output</h4>
          </header>
          {expressions ? (
            <Expressions document={document} step={step} schema={expressions} output={output ?? []} />
          ) : (
            <ColumnList columns={output} />
          )}
        </section>
      )}
      {!inputs.length && !step.schema.gives_rows && <p className="empty">This step takes no rows.</p>}
    </div>
  );
}

function ColumnList({ columns, onAdd }: { columns: Column[] | undefined; onAdd?: (column: Column) => void }) {
  if (!columns) return <p className="muted">The columns show once the step and its inputs have no fault.</p>;
  return columns.map((column, index) => {
    // Two columns may have one name.
    const key = `${index} ${column.name}`;
    const parts = (
      <>
        <code>{column.name}</code>
        <span className="muted">{column.type}</span>
      </>
    );
    if (!onAdd)
      return (
        <div key={key} className="column">
          {parts}
        </div>
      );
    return (
      <button
        type="button"
        key={key}
        className="column"
        aria-label={`Add ${column.name} to the output`}
        onClick={() => onAdd(column)}
      >
        {parts}
        <Icon name="arrow-right" size={13} />
      </button>
    );
  });
}

interface ExpressionsProps {
  document: XmlDocument;
  step: WrittenStep;
  schema: ElementSchema;
  output: Column[];
}

function Expressions({ document, step, schema, output }: ExpressionsProps) {
  const { job } = useEditor();
  const written = childrenTagged(step.element, schema.tag).map((element) => attributeOf(element, "name"));
  const outputNamed = new Map(output.map((column) => [column.name.toLowerCase(), column]));
  const computed = new Set(written.map((name) => name.toLowerCase()));
  const others = output.filter(({ name }) => !computed.has(name.toLowerCase()));
  // A row has the name first, then the expression, and then the other fields.
  const rank = ({ name, place }: FieldSchema) => (name === "name" ? 0 : place === "body" ? 1 : 2);
  const fields = schema.fields.toSorted((one, other) => rank(one) - rank(other));
  return (
    <>
      <table className="expressions">
        <tbody>
          {written.map((name, index) => {
            const path = [...step.path, { tag: schema.tag, index }];
            const row = `${schema.tag} ${index + 1}`;
            // An empty `type` shows the type that the database gives the expression.
            const hints: Record<string, string> = {
              name: "name",
              "": name,
              type: outputNamed.get(name.toLowerCase())?.type ?? "type",
            };
            return (
              <tr key={row}>
                {fields.map((field) => (
                  <td key={field.name} className={field.name ? "" : "expression"} title={field.doc}>
                    <ValueEditor
                      document={document}
                      step={step}
                      field={field}
                      slot={slotOf({ document, step, path, schema }, field)}
                      label={`${row} ${field.name || "expression"}`}
                      hint={hints[field.name]}
                    />
                  </td>
                ))}
                <td className="buttons">
                  <RowButtons path={path} count={written.length} label={row} />
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
      <button
        type="button"
        className="add"
        onClick={({ currentTarget }) => {
          void attempt(() => job.edit((base) => addChild(base, step.path, schema.tag)));
          focusNewRow(currentTarget.parentElement, "tr");
        }}
      >
        <Icon name="plus" size={13} />
        Add an expression
      </button>
      {others.length > 0 && written.length > 0 && <p className="muted">The step also gives:</p>}
      <ColumnList columns={others} />
    </>
  );
}
