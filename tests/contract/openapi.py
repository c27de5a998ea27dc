"""What a client of one OpenAPI document would trip over in a later one.

A request may only be accepted more widely, and a response may only say more.
"""

import math

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def breaks(released, present):
    compare = _Comparison(released, present)
    for path, methods in released["paths"].items():
        for method, old in methods.items():
            where = f"{method.upper()} {path}"
            if (new := present["paths"].get(path, {}).get(method)) is None:
                yield f"{where}: removed"
            else:
                yield from compare.parameters(where, old, new)
                yield from compare.responses(where, old, new)


class _Comparison:
    def __init__(self, released, present):
        self._released, self._present = released, present

    def parameters(self, where, old, new):
        before, after = (
            {(p["name"], p["in"]): p for p in operation.get("parameters", ())}
            for operation in (old, new)
        )
        for key, parameter in after.items():
            if parameter.get("required") and not before.get(key, {}).get("required"):
                yield f"{where} parameter {key[0]}: newly required"
        for key, parameter in before.items():
            at = f"{where} parameter {key[0]}"
            if key not in after:
                yield f"{at}: removed"
            else:
                yield from self._accepted(at, parameter["schema"], after[key]["schema"])

    def _accepted(self, where, old, new):
        if old.get("default") != new.get("default"):
            yield f"{where}: the default was {old.get('default')}, and is {new.get('default')}"
        offered = _variants(self._present, new)
        for was in _variants(self._released, old):
            kind = was.get("type")
            wider = (kind, None, "number") if kind == "integer" else (kind, None)
            tried = [list(self._narrowed(where, was, s)) for s in offered if s.get("type") in wider]
            if kind != "null":  # a URL cannot hold one
                yield from min(tried, key=len, default=[f"{where}: no longer accepts {kind}"])

    def _narrowed(self, where, old, new):
        for limits, sign in ((_FLOORS, 1), (_CEILINGS, -1)):
            for limit in limits:
                if limit in new and sign * new[limit] > sign * old.get(limit, -sign * math.inf):
                    yield f"{where}: {limit} narrowed to {new[limit]}"
        for rule in ("pattern", "format"):
            if rule in new and new[rule] != old.get(rule):
                yield f"{where}: {rule} changed to {new[rule]}"
        if _values(new) and not (_values(old) and _values(old) <= _values(new)):
            yield f"{where}: values narrowed to {sorted(_values(new))}"
        if "items" in new:
            yield from self._accepted(f"{where}[]", old.get("items", {}), new["items"])

    def responses(self, where, old, new):
        for status, response in old["responses"].items():
            if status not in new["responses"]:
                yield f"{where} {status}: removed"
                continue
            for media, body in response.get("content", {}).items():
                if (now := new["responses"][status].get("content", {}).get(media)) is None:
                    yield f"{where} {status} {media}: removed"
                else:
                    schemas = body.get("schema", {}), now.get("schema", {})
                    yield from self._returned(f"{where} {status} body", *schemas)

    def _returned(self, where, old, new):
        known = _variants(self._released, old)
        for now in _variants(self._present, new):
            kind = now.get("type")
            tried = [
                list(self._kept(where, s, now)) for s in known if s.get("type") in (kind, None)
            ]
            yield from min(tried, key=len, default=[f"{where}: may now be {kind or 'anything'}"])

    def _kept(self, where, old, new):
        for rule in ("pattern", "format", "const"):
            if rule in old and new.get(rule) != old[rule]:
                yield f"{where}: {rule} is no longer {old[rule]}"
        for name, schema in old.get("properties", {}).items():
            if name not in new.get("properties", {}):
                yield f"{where}.{name}: removed"
                continue
            if name in old.get("required", ()) and name not in new.get("required", ()):
                yield f"{where}.{name}: may now be absent"
            yield from self._returned(f"{where}.{name}", schema, new["properties"][name])
        for part in ("items", "additionalProperties"):
            if isinstance(old.get(part), dict):
                inner = new[part] if isinstance(new.get(part), dict) else {}
                yield from self._returned(f"{where}[]", old[part], inner)


def _variants(document, schema):
    """The plain schemas that this one is a choice of."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _variants(document, document["components"]["schemas"][name])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [plain for choice in choices for plain in _variants(document, choice)]
    return [schema]


def _values(schema):
    return {schema["const"]} if "const" in schema else set(schema.get("enum", ()))
