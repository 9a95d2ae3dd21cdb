import { acceptCompletion, autocompletion, type CompletionSource } from "@codemirror/autocomplete";
import { defaultKeymap } from "@codemirror/commands";
import { bracketMatching, syntaxHighlighting } from "@codemirror/language";
import { Annotation, EditorState, type Extension } from "@codemirror/state";
import { Decoration, EditorView, keymap, MatchDecorator, placeholder, tooltips, ViewPlugin } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { type Ref, useEffect, useEffectEvent, useImperativeHandle, useRef } from "react";
import { LANGUAGES, type LanguageName } from "../../shared/languages.ts";
import { differingMiddle } from "../xml/edits.ts";

const variables = new MatchDecorator({ regexp: /\$[A-Za-z_]\w*/g, decoration: Decoration.mark({ class: "variable" }) });
const markVariables = ViewPlugin.define(
  (view) => ({
    marks: variables.createDeco(view),
    update(update) {
      this.marks = variables.updateDeco(update, this.marks);
    },
  }),
  { decorations: (plugin) => plugin.marks },
);

/** Every editor has these. None has a history of its own, since undo belongs to the whole job. */
export const basics = (language: LanguageName | "text", label: string): Extension => [
  language === "text" ? [] : LANGUAGES[language],
  syntaxHighlighting(classHighlighter),
  markVariables,
  EditorView.lineWrapping,
  EditorView.contentAttributes.of({ "aria-label": label }),
  EditorView.cspNonce.of(document.querySelector<HTMLMetaElement>("meta[name=csp-nonce]")?.content ?? ""),
];

const fromOutside = Annotation.define<boolean>();
// Ctrl+Enter runs the job, and Escape goes back to the canvas.
const KEYS = [
  { key: "Tab", run: acceptCompletion },
  ...defaultKeymap.filter(({ key }) => key !== "Mod-Enter" && key !== "Escape"),
];

interface CodeEditorProps {
  value: string;
  language: LanguageName | "text";
  label: string;
  hint?: string;
  /** While this is true the editor keeps its own text, which may have spaces at its ends that the value has lost. */
  isTyping: boolean;
  onChange(text: string): void;
  onBlur(): void;
  complete?: CompletionSource;
  /** This must be the same object at each render. */
  extensions?: Extension;
  ref?: Ref<{ get(): EditorView | null }>;
}

export function CodeEditor({ value, language, label, hint, isTyping, extensions, ref, ...on }: CodeEditorProps) {
  const holder = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const change = useEffectEvent(on.onChange);
  const blur = useEffectEvent(on.onBlur);
  const complete = useEffectEvent<CompletionSource>((context) => on.complete?.(context) ?? null);
  const firstValue = useEffectEvent(() => value);

  useEffect(() => {
    const state = EditorState.create({
      doc: firstValue(),
      extensions: [
        basics(language, label),
        hint ? placeholder(hint) : [],
        bracketMatching(),
        autocompletion({ override: [(context) => complete(context)], icons: false }),
        tooltips({ parent: holder.current?.closest<HTMLElement>(".editor") ?? undefined }),
        keymap.of(KEYS),
        EditorView.domEventHandlers({ blur: () => blur() }),
        EditorView.updateListener.of(({ docChanged, transactions, state }) => {
          if (docChanged && !transactions.some((each) => each.annotation(fromOutside))) change(state.doc.toString());
        }),
        extensions ?? [],
      ],
    });
    const editor = new EditorView({ state, parent: holder.current ?? undefined });
    view.current = editor;
    return () => editor.destroy();
  }, [language, label, hint, extensions]);

  useEffect(() => {
    const changes = !isTyping && view.current && differingMiddle(view.current.state.doc.toString(), value);
    if (!changes) return;
    const cursor = view.current?.hasFocus && { selection: { anchor: changes.from + changes.insert.length } };
    view.current?.dispatch({ changes, ...cursor, scrollIntoView: Boolean(cursor), annotations: fromOutside.of(true) });
  }, [value, isTyping]);

  useImperativeHandle(ref, () => ({ get: () => view.current }));
  return <div className="code-editor" ref={holder} />;
}
