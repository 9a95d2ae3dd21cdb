export function Logo() {
  return (
    <svg className="logo" viewBox="0 0 24 24" aria-hidden="true">
      {[0, 1, 2].map((bar) => (
        <rect key={bar} x={4 + 3.5 * bar} y={5.5 + 5 * bar} width={9} height={3} rx={1.5} />
      ))}
    </svg>
  );
}
