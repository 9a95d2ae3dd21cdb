// biome-ignore-all lint/suspicious/noArrayIndexKey: Rows have no key, and two columns may have one name.

import { memo } from "react";
import type { Rows } from "../api.ts";

const isNumeric = (type: string) => /int|dec|num|double|float|real/i.test(type) && !/interval|point|[[<]/i.test(type);

interface GridProps extends Pick<Rows, "columns" | "rows"> {
  label: string;
}

/** The grid may have many thousands of cells, so it is not drawn again at each keystroke in a form. */
export const Grid = memo(function Grid({ label, columns, rows }: GridProps) {
  const classes = columns.map(({ type }) => (isNumeric(type) ? "number" : ""));
  return (
    <div className="grid-scroll">
      <table className="grid" aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ name, type }, index) => (
              <th key={index} className={classes[index]}>
                {name}
                <small>{type}</small>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, number) => (
            <tr key={number}>
              {row.map((cell, index) => (
                <td
                  key={index}
                  className={`${classes[index]} ${cell === null ? "null" : ""}`}
                  title={cell ?? undefined}
                >
                  {cell ?? "NULL"}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
});
