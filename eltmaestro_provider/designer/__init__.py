"""This package is the server of `eltmaestro design`. The page that it serves is built from `frontend/`.

`server` listens, `guard` checks every request, and `app` joins the routes. They reach files through `folder`, for
which `file_text` and `line_endings` keep the bytes that an edit did not touch.
The other modules each serve one part of the page. `frontend/src/designer/api.ts` describes their answers.
"""
