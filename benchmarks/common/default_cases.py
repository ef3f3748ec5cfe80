"""The cases of the default profile on a CPU, where `make bench` has to end within eight minutes.

The `full` profile has these and all the others.
"""

import re

_PATTERNS = (
    r"matmul/(vec|cols64)/(powerlaw|pruned|stencil|fem|circuit|uniform-(1|10|60)pct)",
    r"matmul/(transposed-vec|transposed-cols64|sampled64)/pruned",
    r"matmul/sparse/circuit",
    r"grad/cols64/(pruned|circuit|fem)",
    r"reduce/(rows|cols)/(pruned|circuit)",
    r"reduce/(max-rows|softmax)/pruned",
    r"build/(laplacian/pruned|kron/block|assemble/small)",
    r"jacobian/(banded|hessian)/\d+",
    r"solve/.*",
    r"model/(linen|attention|pruned|cg|epoch|factorisation|messages|newton|random-field)/small",
    r"shard/mesh-2/pruned",
)


def is_default(case: str) -> bool:
    return any(re.fullmatch(pattern, case) for pattern in _PATTERNS)
