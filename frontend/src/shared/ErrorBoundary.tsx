import { Component, type ReactNode } from "react";

interface ErrorBoundaryProps {
  /** The children are tried again whenever one of these changes. */
  retryOn: unknown[];
  children: ReactNode;
}

/** Without this, an error in drawing one part would blank the whole page, and with it every way to mend the job. */
export class ErrorBoundary extends Component<ErrorBoundaryProps, { error: string | null }> {
  state = { error: null };

  static getDerivedStateFromError(error: unknown) {
    return { error: String(error) };
  }

  componentDidUpdate({ retryOn }: ErrorBoundaryProps) {
    const hasChanged = retryOn.some((value, index) => !Object.is(value, this.props.retryOn[index]));
    if (this.state.error !== null && hasChanged) this.setState({ error: null });
  }

  render() {
    if (this.state.error === null) return this.props.children;
    return (
      <p className="notice failed" role="alert">
        This part of the page cannot be shown. {this.state.error}
      </p>
    );
  }
}
