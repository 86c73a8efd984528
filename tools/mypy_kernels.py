"""A mypy plugin that types the result of `get_kernels(x, "name")` as the kernel module `name`.

No annotation can express that, and the modules cannot be imported statically, because Triton is
optional. A call is checked against both the CPU and the CUDA function, where both exist.
"""

from functools import partial
from pathlib import Path
from typing import Any

from mypy.nodes import MypyFile, StrExpr
from mypy.plugin import Plugin
from mypy.types import ExtraAttrs, Type, UnionType

KERNELS_DIRECTORY = Path(__file__).parents[1] / "iadgpu" / "_kernels"
KERNEL_MODULES = [
    f"iadgpu._kernels.{processor}.{path.stem}"
    for processor in ("cpu", "cuda")
    for path in sorted((KERNELS_DIRECTORY / processor).glob("[a-z]*.py"))
]
# Each dispatch function, and the module that it returns; None if its last argument names that.
DISPATCHERS = {
    "iadgpu._kernels.get_kernels": None,
    "iadgpu._kernels.get_sparse_kernels": "sparse",
    "iadgpu._ops.reductions.sums._get_kernels": "sums",
    "iadgpu._ops.search.index.SearchIndex.get_kernels": None,
    "iadgpu._ops.search.neighbors.get_tile_kernels": "tile_search",
}


def infer_module_type(name: str | None, context: Any) -> Type:
    """Return a type whose attributes are the unions of those in `cpu` and `cuda`."""
    if context.api.tree.fullname.startswith("iadgpu._kernels"):  # It may be in an import cycle.
        return context.default_return_type
    if name is None:
        if not isinstance(argument := context.args[-1][0], StrExpr):
            return context.default_return_type
        name = argument.value
    modules = [context.api.modules[x] for x in KERNEL_MODULES if x.endswith(f".{name}")]
    if not modules:
        context.api.fail(f"There is no kernel module {name!r}", context.context)
        return context.default_return_type
    alternatives: dict[str, list[Type]] = {}
    for module in modules:
        module_type = context.api.expr_checker.module_type(module)
        for attribute, attribute_type in module_type.extra_attrs.attrs.items():
            alternatives.setdefault(attribute, []).append(attribute_type)
    # `ModuleType` would not do: its `__getattr__` makes every attribute `Any`.
    result = context.api.named_type("builtins.object").copy_modified()
    result.extra_attrs = ExtraAttrs({k: UnionType.make_union(v) for k, v in alternatives.items()})
    return result


class KernelDispatchPlugin(Plugin):
    def get_function_hook(self, fullname: str) -> Any:
        if fullname in DISPATCHERS:
            return partial(infer_module_type, DISPATCHERS[fullname])
        return None

    get_method_hook = get_function_hook

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        """Make mypy analyse the kernel modules before any module that may dispatch to them."""
        is_higher_layer = file.fullname.startswith("iadgpu.") and not file.fullname.startswith(
            ("iadgpu._core", "iadgpu._kernels")
        )
        if is_higher_layer and "kernels(" in Path(file.path).read_text(encoding="utf-8"):
            return [(10, module, -1) for module in KERNEL_MODULES]  # (priority, module, line)
        return []


def plugin(version: str) -> type[Plugin]:
    """Return the entry point that mypy calls."""
    return KernelDispatchPlugin
