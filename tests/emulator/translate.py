"""Compiles CUDA source to a shared object for the emulator: translate.py FOLDER [OPTION...].

The folder holds source.cu and its headers, and gets module.so. The source is preprocessed, its asm statements,
__shared__ variables and kernels are rewritten as calls of the emulator, and the host's C++ compiler does the rest.
"""

import hashlib
import itertools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

COMPILER = [os.environ.get("CXX", "c++"), "-std=c++17", "-w", "-x", "c++"]
CODE_OPTIONS = (
    "-Og -g1 -shared -fPIC -fvisibility=hidden -fno-exceptions -fno-strict-aliasing -fwrapv -ffp-contract=off "
    "-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error -nostdlib"
)
TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'|[][(){},:;]')
MARKER = re.compile(r"^# \d+ .*$", re.MULTILINE)
numbers = itertools.count()


def outer_marks(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """The punctuation that no bracket or string encloses, up to the first bracket that closes too many."""
    depth = 0
    for mark in TOKEN.finditer(text, start):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth <= 0:
            yield mark
        if depth < 0:
            return


def split(text: str, separator: str) -> list[str]:
    cuts = [-1, *(mark.start() for mark in outer_marks(text) if mark[0] == separator), len(text)]
    return [text[start + 1 : end].strip() for start, end in itertools.pairwise(cuts)]


def translate_asm(body: str) -> str:
    text, outputs, inputs, *_ = [*split(MARKER.sub("", body), ":"), "", ""]
    if not text.strip('" '):
        return "(void)0"
    operands = [item[item.index("(") :] for part in (outputs, inputs) for item in split(part, ",") if item]
    written = len(split(outputs, ",")) if outputs else 0
    items = [f"{{&{x}, sizeof{x}}}" if i < written else f"emulated_input{x}" for i, x in enumerate(operands)]
    array = f"EmulatedOperands<{len(items) + 1}>{{{{{', '.join(items)}}}}}.items"
    return f"do {{ static EmulatedSite site_ = {{{text}}}; emulated_asm(&site_, {array}); }} while (0)"


def translate_asms(source: str) -> str:
    parts, done = [], 0
    for match in re.finditer(r"\b(?:asm|__asm__)\s*(?:volatile|__volatile__)?\s*\(", source):
        *_, end = outer_marks(source, match.end())
        parts += [source[done : match.start()], translate_asm(source[match.end() : end.start()])]
        done = end.end()
    return "".join(parts) + source[done:]


def translate_shared(match: re.Match[str]) -> str:
    declaration = re.sub(r"\b(extern|static|__shared__)\b", "", match[0]).replace("[]", "[0]")
    block = f"Shared{next(numbers)}"
    key = "nullptr" if "extern" in match[0] else f"&key{block}"
    place = f"(({block} *)emulated_shared({key}, sizeof({block}), alignof({block})))"
    declarators = split(re.sub(r"<[^<>]*>", "", declaration.rstrip(";")), ",")
    names = [re.findall(r"\w+", declarator.split("[")[0])[-1] for declarator in declarators]
    references = "".join(f" auto &{name} = {place}->{name};" for name in names)
    return f"struct {block} {{ {declaration} }}; static char key{block};{references}"


def kernel_entries(source: str) -> str:
    names = re.findall(r"__global__[^;{]*?\b(\w+)\s*\(", source)
    return "".join(
        f"EMULATED_ENTRY const EmulatedEntry entry_{name} = emulated_entry<{name}>({name});\n" for name in names
    )


def translate(source: str) -> str:
    entries = kernel_entries(source).replace("EMULATED_ENTRY", 'extern "C" __attribute__((visibility("default")))')
    source = re.sub(r"(?:(?:extern|static)\s+)?__shared__[^;]*;", translate_shared, source)
    return translate_asms(source).replace("__global__", "") + entries


def preprocess(folder: Path, options: list[str]) -> str:
    architecture = re.search(r"(?:sm|compute)_(\d+)", " ".join(options))
    flags = [option for option in options if option.startswith(("-D", "-I"))]
    flags += [f"-D__CUDA_ARCH__={architecture[1] if architecture else 75}0", "-nostdinc", "-I."]
    prelude = Path(__file__).resolve().parent / "prelude.hpp"
    command = [*COMPILER, "-E", *flags, "-include", str(prelude), "source.cu"]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    driver, folder = Path(sys.argv[0]).absolute().with_name("libcuda.so.1"), Path(sys.argv[1])  # it runs through a link
    source = translate(preprocess(folder, sys.argv[2:]))
    cached = driver.parent / "cache" / hashlib.sha256((CODE_OPTIONS + source).encode()).hexdigest()
    if not cached.exists():
        cached.parent.mkdir(exist_ok=True)
        partial = cached.with_suffix(f".{os.getpid()}")
        command = [*COMPILER, *CODE_OPTIONS.split(), "-", "-x", "none", str(driver), "-lm", "-lc", "-lgcc"]
        subprocess.run([*command, "-o", str(partial)], input=source, text=True, check=True)
        partial.replace(cached)
    shutil.copy(cached, folder / "module.so")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError:
        sys.exit(1)
