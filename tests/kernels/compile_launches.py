"""Compile the Triton launches that `pytest --launches DIRECTORY` recorded. It needs no GPU.

The interpreter accepts code that the compiler rejects, and cannot share a process with it.
"""

import argparse
import importlib
import pickle
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from types import FunctionType
from unittest.mock import patch

from triton import __version__, knobs
from triton._C.libtriton import ir
from triton.compiler import make_backend

from iadgpu._kernels import cuda
from iadgpu._kernels.cuda.elementwise import translate_function
from iadgpu._kernels.cuda.launch import compile_for, compile_to_fit

# The most shared memory that one program can have, in KiB, by compute capability.
SHARED_MEMORY = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}


def read_resources(cubin):
    """Return the registers per thread, and the bytes per thread spilled to local memory."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))


def generate_ir(source, target, options):
    """Run the front end of `triton.compile`, which checks types and shapes, and stop there."""
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options(options)
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(options)
    assert source.make_ir(target, options, functions, backend.get_module_map(), context).verify()


def compile_launch(launch, capability, to_machine_code):
    """Return the error as text, or else the machine code's registers, spilled and shared bytes."""
    module, name, types, constants = launch
    kernel = getattr(importlib.import_module(module), name)
    if isinstance(kernel, FunctionType):  # An element kernel.
        kernel = translate_function(kernel)
    try:
        if not to_machine_code:
            with patch("triton.compile", generate_ir):
                constants = {key: value for key, value in constants if key != "shrinkable"}
                return compile_for(kernel, types, constants, capability)
        max_shared = SHARED_MEMORY[capability] << 10
        binary = compile_to_fit(kernel, types, dict(constants), capability, max_shared)
        assert not binary.metadata.global_scratch_size, "the launcher passes no scratch memory"
        # The launcher passes 64 bits for each argument that is not None, and two null pointers.
        signature = re.search(r"\.entry \w+\((.*?)\)", binary.asm["ptx"], re.DOTALL)[1]
        n_arguments = sum(kind != "constexpr" for kind, _ in types) + 2
        assert re.findall(r"\.param \.[a-z](\d+)", signature) == ["64"] * n_arguments, signature
    except Exception as error:
        while error.__cause__:
            error = error.__cause__
        return f"{type(error).__name__}: {str(error)[-1200:]}"
    return (*read_resources(binary.asm["cubin"]), binary.metadata.shared)


def describe_launch(launch):
    module, name, types, constants = launch
    floats = sorted({kind[1:] for kind, _ in types if kind in ("*fp16", "*fp32")})
    options = [f"{key}={value}" for key, value in constants if key.isupper()]
    return " ".join([f"{module.rpartition('.')[2]}.{name}", *floats, *options])


def find_unlaunched_kernels(launches):
    """Return the kernels that the source launches by name and that no test has launched."""
    launched = {(module.rpartition(".")[2], name) for module, name, *_ in launches}
    return [
        f"{path.stem}.{name}"
        for path in Path(cuda.__file__).parent.glob("*.py")
        for name in re.findall(r"\b(?:launch|bind)_kernel\(\s*(_\w+),", path.read_text())
        if (path.stem, name) not in launched
    ]


def sample_launches(launches):
    """Return one launch per kernel and per depth of a matrix product, which sets shared memory."""

    def get_key(launch):
        return *launch[:2], dict(launch[3]).get("STEP"), dict(launch[3]).get("num_stages")

    return list({get_key(launch): launch for launch in launches}.values())


def cover_launches(launches):
    """Return few launches that hold each kernel's every argument type and constant's value.

    Feature counts are told apart by their power of two.
    """

    def list_features(module, name, types, constants):
        values = [(key, value.bit_length() if key == "D" else value) for key, value in constants]
        return {(module, name, *pair) for pair in (*enumerate(types), *values)}

    features, cover = {launch: list_features(*launch) for launch in launches}, set()
    uncovered = set().union(*features.values())
    while uncovered:
        cover.add(best := max(features, key=lambda launch: len(features[launch] & uncovered)))
        uncovered -= features[best]
    return cover


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", help="a regular expression to find in a launch")
    parser.add_argument("--sm", type=int, nargs="+", default=[90], choices=list(SHARED_MEMORY))
    parser.add_argument("--sample", action="store_true", help="one launch per kernel and tile")
    parser.add_argument("--cover", action="store_true", help="stop at IR outside a covering set")
    parser.add_argument("--report", action="store_true", help="print each kernel's resources")
    parser.add_argument("--complete", action="store_true", help="require a launch of every kernel")
    options = parser.parse_args()
    recorded = [pickle.loads(path.read_bytes()) for path in options.directory.glob("*.pickle")]
    launches = sorted(set().union(*recorded), key=str)
    if options.complete and (unlaunched := find_unlaunched_kernels(launches)):
        return f"No test launches {', '.join(unlaunched)}."
    launches = [x for x in launches if re.search(options.only, describe_launch(x))]
    launches = sample_launches(launches) if options.sample else launches
    assembled = cover_launches(launches) if options.cover else set(launches)
    jobs, n_failed = list(product(launches, options.sm)), 0
    with ProcessPoolExecutor() as pool:
        to_machine_code = [launch in assembled for launch, _ in jobs]
        results = pool.map(compile_launch, *zip(*jobs, strict=True), to_machine_code)
        for (launch, sm), result in zip(jobs, results, strict=True):
            description = describe_launch(launch)
            if isinstance(result, str):
                n_failed += 1
                print(f"FAILED sm_{sm} {description}\n{result}", flush=True)
            elif result and (options.report or result[1]):
                usage = "{:3} registers {:4} spilled {:6} shared".format(*result)
                print(f"sm_{sm} {usage}  {description}", flush=True)
    print(f"Compiled {len(jobs) - n_failed} of {len(jobs)} launches with Triton {__version__}.")
    print(f"{to_machine_code.count(False)} of them stopped at Triton's IR.")
    return int(n_failed > 0 or not jobs)


if __name__ == "__main__":
    sys.exit(main())
