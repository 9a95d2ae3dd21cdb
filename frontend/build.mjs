// Bundles the designer and the page in Airflow into the Python package.
import { build } from "esbuild";

await build({
  entryPoints: { designer: "src/designer/main.tsx", page: "src/airflow/main.tsx" },
  outdir: "../eltmaestro_provider/ui/bundle",
  bundle: true,
  minify: true,
  target: "es2023",
  loader: { ".woff2": "dataurl" },
});
