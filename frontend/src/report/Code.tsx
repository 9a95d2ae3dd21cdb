import "./report.css";
import { classHighlighter, highlightCode } from "@lezer/highlight";
import { memo, type ReactNode, useState } from "react";
import { copy } from "../shared/clipboard.ts";
import { IconButton } from "../shared/Icon.tsx";
import { LANGUAGES, type LanguageName } from "../shared/languages.ts";

const LONGEST_HIGHLIGHTED = 50_000;

function highlighted(text: string, language: LanguageName): ReactNode[] {
  if (text.length > LONGEST_HIGHLIGHTED) return [text];
  const parts: ReactNode[] = [];
  const add = (part: string, classes: string) =>
    parts.push(
      classes ? (
        <span key={parts.length} className={classes}>
          {part}
        </span>
      ) : (
        part
      ),
    );
  highlightCode(text, LANGUAGES[language].parser.parse(text), classHighlighter, add, () => parts.push("\n"));
  return parts;
}

export function CopyButton({ text, label = "Copy" }: { text: string; label?: string }) {
  const [isCopied, setCopied] = useState(false);
  function onClick() {
    setCopied(copy(text));
    setTimeout(() => setCopied(false), 1500);
  }
  return <IconButton icon={isCopied ? "check" : "copy"} label={isCopied ? "Copied" : label} onClick={onClick} />;
}

interface CodeProps {
  text: string;
  language: LanguageName;
  failed?: boolean;
}

export const Code = memo(function Code({ text, language, failed }: CodeProps) {
  return (
    <div className={`code ${failed ? "failed" : ""}`}>
      {failed && <strong>This {language === "shell" ? "command" : "statement"} failed</strong>}
      <CopyButton text={text} />
      <pre>{highlighted(text, language)}</pre>
    </div>
  );
});
