"""This package is the server of `eltmaestro design`. The page that it serves is built from `frontend/`.

Start with `app`, which guards every request and joins the routes, and with `folder`, through which they reach files.
Each other module has the routes for one part of the page. `frontend/src/designer/api.ts` describes their answers.
"""
