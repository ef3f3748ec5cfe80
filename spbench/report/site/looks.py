"""One colour and one marker for each implementation, in every report."""

import zlib

# Okabe and Ito's colours for what is in every plot, and Paul Tol's for the rest.
_KNOWN = {
    "dense": ("#222222", "square"),
    "dense-tf32": ("#888888", "diamond"),
    "plain": ("#7a4fd0", "pentagon"),
    "cg": ("#8c6d31", "hexagon"),
    "spsolve": ("#ee3377", "bowtie"),
    "segment": ("#cc6677", "square"),
    "torch": ("#994455", "circle"),
    "bcoo": ("#d55e00", "triangle-up"),
    "bcsr": ("#e69f00", "triangle-down"),
    "spbench": ("#56b4e9", "diamond"),
    "prepared": ("#0072b2", "circle"),
    "scipy": ("#009e73", "cross"),
    "mkl": ("#cc79a7", "x"),
    "cusparse": ("#882255", "star"),
    "jax-cusparse": ("#bb5566", "hexagon"),
    "by-entries": ("#6699cc", "triangle-left"),
    "checked": ("#44aa99", "star"),
    "by-hand": ("#332288", "pentagon"),
    "stock-sparsify": ("#999933", "hourglass"),
    "sparsejac": ("#117733", "bowtie"),
    "asdex": ("#aa4499", "hexagon"),
    "jacfwd": ("#777777", "triangle-right"),
    "jacrev": ("#997700", "triangle-left"),
    "asv": ("#4477aa", "circle"),
}
_SPARE = ("#44aa99", "#cc6677", "#6699cc", "#994455", "#004488", "#666633", "#555555")
_MARKERS = sorted({marker for _, marker in _KNOWN.values()})


def look(impl: str) -> tuple[str, str]:
    """A colour, and Plotly's name for a marker. Neither depends on what else was measured."""
    number = zlib.crc32(impl.encode(errors="replace"))
    spare = _SPARE[number % len(_SPARE)], _MARKERS[number // len(_SPARE) % len(_MARKERS)]
    return _KNOWN.get(impl, spare)
