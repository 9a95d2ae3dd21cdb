import { SQLDialect, StandardSQL } from "@codemirror/lang-sql";
import { xmlLanguage } from "@codemirror/lang-xml";
import { StreamLanguage } from "@codemirror/language";
import { shell } from "@codemirror/legacy-modes/mode/shell";

// A vendor's full list of keywords would colour everyday column names, such as `name` and `status`.
export const SQL_KEYWORDS =
  `all alter analyze and anti as asc begin between by call case cast commit conflict copy create
  cross current default delete desc distinct do drop else end except exists explain filter first following for from full
  group having if ilike in index inner insert intersect interval into is join lateral left like limit matched merge not
  nulls offset on or order outer over partition preceding primary qualify range recursive replace returning right
  rollback rows schema select semi set table temp temporary then to truncate unbounded union unique update using values
  view when where window with`.split(/\s+/);

const sql = SQLDialect.define({
  ...StandardSQL.spec,
  keywords: SQL_KEYWORDS.join(" "),
  types: "bigint boolean char decimal double float int integer numeric real smallint timestamptz varchar",
  doubleDollarQuotedStrings: true,
  identifierQuotes: '"`',
});

export const LANGUAGES = { sql: sql.language, shell: StreamLanguage.define(shell), xml: xmlLanguage };

export type LanguageName = keyof typeof LANGUAGES;
