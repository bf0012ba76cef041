"""What a cell holds: text, or a list or an object, which a CSV file can hold only as text."""

import ast
import json
import re
import reprlib
import warnings
from contextlib import suppress
from typing import Any

from regionfeat.data.annotations.records import BrokenRecordError, plain_text

_LONGEST_LITERAL = 1 << 17
# numpy writes an array with no commas, where Python would join 'red' 'blue' into one word.
_ITEM_WITH_NO_COMMA = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[]}\d.])(\s+(?=[-'"\[{\d]))?""")


def cell_text(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        raise BrokenRecordError(f"expected text or a number, not {reprlib.repr(value)}")
    return plain_text(value)


def image_reference(value: object) -> str:
    """Hugging Face keeps a path in an object, beside the file's bytes."""
    if isinstance(value, dict) and "path" in value:
        value = value["path"]
    if not (reference := cell_text(value)):
        raise BrokenRecordError("there is no image")
    return reference.replace("\\", "/")


def structured(value: Any) -> Any:
    """The list or object that a text spells as JSON, Python or numpy would; or else the value itself."""
    text = value.strip() if isinstance(value, str) else ""
    if text[:1] + text[-1:] not in ("[]", "{}") or len(text) > _LONGEST_LITERAL:
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        text = _ITEM_WITH_NO_COMMA.sub(lambda item: f"{item[1]}," if item[2] else item[1], text)
        literal = ast.literal_eval(_WithoutNumpy().visit(ast.parse(text, mode="eval")))
        if isinstance(literal, list | dict):
            return literal
    return value


class _WithoutNumpy(ast.NodeTransformer):
    """Leaves what is within np.str_(...) and array(...), and makes None of nan. Nothing is run."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_numpys = ast.unparse(node.func).startswith(("np.", "array")) and len(node.args) == 1
        return self.visit(node.args[0]) if is_numpys else node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(None) if node.id == "nan" else node
