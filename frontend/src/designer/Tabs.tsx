interface TabsProps<Name extends string> {
  names: readonly Name[];
  chosen: Name | null;
  onChoose(name: Name): void;
  counts?: Partial<Record<Name, number>>;
}

export function Tabs<Name extends string>({ names, chosen, onChoose, counts }: TabsProps<Name>) {
  return (
    <div className="tabs" role="tablist">
      {names.map((name) => (
        <button type="button" role="tab" key={name} aria-selected={name === chosen} onClick={() => onChoose(name)}>
          {name}
          {counts?.[name] ? <span className="count">{counts[name]}</span> : null}
        </button>
      ))}
    </div>
  );
}
