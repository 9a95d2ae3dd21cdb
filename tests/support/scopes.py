from eltmaestro_provider.variables.resolver import Resolver
from eltmaestro_provider.variables.scope import Scope, Value


def resolver(written=None, **data):
    """`written` values come from a file, and the others arrive at run time."""
    values = {name: Value(text, written=True) for name, text in (written or {}).items()}
    values |= {name: Value(text) for name, text in data.items()}
    return Resolver(Scope(values, external=lambda name: Value(f"<{name}>")), render_jinja=None)
