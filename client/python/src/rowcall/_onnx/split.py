"""Chooses the tables, publishes them and writes the dense graph."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash
from onnx import GraphProto, ModelProto, TensorProto, helper

from .._dtypes import Array
from .._errors import FailedPreconditionError, InvalidArgumentError
from .._publish import check_destination, publish
from .._publisher.folder import ModelFolder
from .._read import ONNX_DOMAIN, Read
from . import files
from .rewrite import ELEMENT_TYPES, Lookup, Rewriter
from .scope import Scope, is_a, subgraphs

_DTYPES = {number: name for name, number in ELEMENT_TYPES.items()}
# The key, in a version's metadata, of the digest of the graph that it was split from.
_DIGEST = "dense_graph"
_UNNAMED = "(not named yet)"


def split(
    source: Path, repository: str, dense: Path, name: str | None, min_size: int
) -> Iterator[str]:
    """Yields the lines of its report."""
    check_destination(repository, name or "default")
    if dense.exists() and dense.samefile(source):
        raise InvalidArgumentError(f"{dense} is the model itself; give the dense graph a new name")
    if not dense.parent.is_dir():
        raise InvalidArgumentError(f"there is no folder {dense.parent} for the dense graph")
    model = files.load(source)
    graph = model.graph
    _lift_constants(graph, min_size)
    large = {t.name: t for t in graph.initializer if files.size_of(t) >= max(min_size, 1)}
    reads = _plain_reads([tensor for tensor in large.values() if _can_be_a_table(tensor)])
    gathered = _gathered(graph, Scope(graph))

    rewriter = Rewriter(graph)
    rewriter.find(reads)
    stay = rewriter.unmovable(reads)
    moved = {tensor: read for tensor, read in reads.items() if tensor not in stay}
    tables = {
        read["table"]: files.read_rows(large[tensor], read["dtype"], source.parent)
        for tensor, read in moved.items()
    }
    kept = [
        f'"{tensor}" stays in the graph: {stay.get(tensor) or _why_not(large.get(tensor))}'
        for tensor in sorted(gathered - moved.keys())
        if tensor in large or len(_dims(graph, tensor)) > 1
    ]
    requests = rewriter.apply(_UNNAMED)
    if not requests:
        raise InvalidArgumentError("\n".join([f"{source} has no table that can move", *kept]))
    if all(opset.domain != ONNX_DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(ONNX_DOMAIN, 1))
    files.load_weights(model, source.parent)

    digest = _digest(model)
    name = name or f"{_to_name(source.stem)[:100]}-{_with_tables(digest, tables.values())[:12]}"
    _set_model(graph, name)
    with files.saving(model, dense):
        if tables:
            base = _check_same_graph(ModelFolder(Path(repository), name), digest)
            version = publish(repository, tables, model=name, metadata={_DIGEST: digest}, base=base)

    lookups = [lookup for request in requests for lookup in request]
    for tensor, read in moved.items():
        uses = _describe([lookup for lookup in lookups if lookup.tensor == tensor])
        yield f"{read['table']}: {read['dtype']} {list(tables[read['table']].shape)}, {uses}"
    yield from kept
    if tables:
        yield f'published version {version} of model "{name}"'
    count = len(requests)
    yield f"wrote {dense}, which makes {count} request{'s' * (count > 1)} an inference"


def _lift_constants(graph: GraphProto, min_size: int) -> None:
    """Makes an initializer of each Constant node that could be a table."""
    for number in reversed(range(len(graph.node))):
        node = graph.node[number]
        if is_a(node, "Constant") and node.attribute[0].HasField("t"):
            tensor = node.attribute[0].t
            if len(tensor.dims) > 1 and files.size_of(tensor) >= min_size:
                tensor.name = node.output[0]
                graph.initializer.append(tensor)
                del graph.node[number]


def _can_be_a_table(tensor: TensorProto) -> bool:
    return len(tensor.dims) > 1 and tensor.data_type in _DTYPES


def _why_not(large: TensorProto | None) -> str:
    if large is None:
        return "it is smaller than --min-size"
    if len(large.dims) < 2:
        return "it has only one axis"
    return f"Rowcall does not store {TensorProto.DataType.Name(large.data_type)}"


def _dims(graph: GraphProto, name: str) -> list[int]:
    return next(list(tensor.dims) for tensor in graph.initializer if tensor.name == name)


def _gathered(graph: GraphProto, scope: Scope) -> set[str]:
    """The initializers that look like tables, because a node picks from them."""
    found = set()
    for node in graph.node:
        if node.op_type.startswith("Gather"):
            source = scope.value(node.input[0])
            while source.made_by("Cast", "DequantizeLinear", "Transpose"):
                source = source.inputs()[0]
            if source.tensor is not None and source.scope.outer is None:
                found.add(source.name)
        for inner in subgraphs(node):
            found |= _gathered(inner, Scope(inner, scope))
    return found


def _to_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII).lstrip(".-")[-120:] or "table"


def _plain_reads(tensors: list[TensorProto]) -> dict[str, Read]:
    reads: dict[str, Read] = {}
    taken: set[str] = set()
    for tensor in tensors:
        name = _to_name(tensor.name.removesuffix(".weight"))
        while name in taken:
            name += "_"
        taken.add(name)
        rows, *row_shape = tensor.dims
        dtype = _DTYPES[tensor.data_type]
        reads[tensor.name] = {"table": name, "row_shape": row_shape, "dtype": dtype, "wrap": rows}
    return reads


def _digest(model: ModelProto) -> str:
    digest = xxhash.xxh3_128()
    for part in *model.graph.node, *model.graph.initializer:
        digest.update(part.SerializeToString(deterministic=True))
    return digest.hexdigest()


def _with_tables(graph_digest: str, tables: Iterable[Array]) -> str:
    """Two trainings can have one dense graph, if that has no weights or they are frozen."""
    digest = xxhash.xxh3_128(graph_digest.encode())
    for rows in tables:
        digest.update(rows.reshape(-1).view("u1").data)
    return digest.hexdigest()


def _set_model(graph: GraphProto, name: str) -> None:
    for node in graph.node:
        for attribute in node.attribute if node.domain == ONNX_DOMAIN else ():
            if attribute.name == "model" and attribute.s == _UNNAMED.encode():
                attribute.s = name.encode()


def _check_same_graph(folder: ModelFolder, digest: str) -> int | None:
    """Returns the model's newest version, if it has one."""
    # A whole publish does not carry the metadata over.
    digests = (folder.manifest(n).get("metadata", {}).get(_DIGEST) for n in folder.versions())
    newest = next(folder.versions(), None)
    if newest and next(filter(None, digests), None) != digest:
        raise FailedPreconditionError(
            f'model "{folder.path.name}" was not split from this dense graph, and its own would go '
            "on to read these tables; give --model a new name, or leave it out"
        )
    return newest


def _describe(lookups: list[Lookup]) -> str:
    def kind(read: Read) -> str:
        return f"{'weighted ' * read.get('weights', False)}{read.get('combiner', 'rows')}"

    counts = Counter(kind(lookup.read) for lookup in lookups)
    return "read as " + ", ".join(k if n == 1 else f"{k} ({n} times)" for k, n in counts.items())
