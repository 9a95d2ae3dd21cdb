import { type IconNode, icons } from "lucide";
import { createElement, memo } from "react";

// Every icon is bundled, since a step from another package may name any of them.
const ICONS: Record<string, IconNode | undefined> = icons;

/** Draw the Lucide icon with this name, such as `git-merge`. An unknown name gives a box. */
export const Icon = memo(function Icon({ name, size = 15 }: { name: string; size?: number }) {
  const shapes = ICONS[name.replace(/(?:^|-)(.)/g, (_, letter) => letter.toUpperCase())] ?? icons.Box;
  return (
    <svg
      className="icon"
      width={size}
      height={size}
      viewBox="0 0 24 24"
      fill="none"
      stroke="currentColor"
      strokeWidth={2}
      strokeLinecap="round"
      strokeLinejoin="round"
      aria-hidden="true"
    >
      {shapes.map(([tag, attributes], key) => createElement(tag, { ...attributes, key }))}
    </svg>
  );
});

interface IconButtonProps {
  icon: string;
  label: string;
  onClick: () => void;
  disabled?: boolean;
}

export function IconButton({ icon, label, onClick, disabled }: IconButtonProps) {
  return (
    <button type="button" className="quiet" title={label} aria-label={label} onClick={onClick} disabled={disabled}>
      <Icon name={icon} />
    </button>
  );
}
