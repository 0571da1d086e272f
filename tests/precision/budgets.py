"""A budget that can be met is met: budgets.py CHECK.."""

import numpy as np
from trial import Trial, main

DEPTH = 8


def sparse_part():
    """Half of the output has a heavy tail, so each choice of held samples gives it another error."""
    layers = "".join(f"m{i} = MatMul (h{i}, w_{i})\nh{i + 1} = Tanh (m{i})\n" for i in range(DEPTH))
    weights = ", ".join(f"float[32,32] w_{i}" for i in range(DEPTH + 2))
    text = f"""parts (float[N,32] h0, {weights}) => (float[N,64] y) {{
        {layers}
        logarithms = MatMul (h8, w_8)
        sparse = Exp (logarithms)
        dense = MatMul (h8, w_9)
        y = Concat <axis = 1> (sparse, dense)
    }}"""
    for count in (14, 20):
        trial = Trial(text, w_8=lambda weights: 8 * weights).calibrate(count)
        for budget in np.geomspace(0.02, 0.12, 10):
            quant = trial.quantize("--max-error", f"{budget:.3g}").built["quant"]
            assert quant["error"] <= quant["max_error"]
        trial.has_share("int8", 0.1)


def write_dear_model():
    """Each layer takes two products over all pairs of tokens, so one long sample is more work than a check may take."""
    layers = "".join(
        f"t{i} = Transpose <perm = [0, 2, 1]> (h{i})\ns{i} = MatMul (h{i}, t{i})\nh{i + 1} = MatMul (s{i}, h{i})\n"
        for i in range(128)
    )
    Trial(f"dear (float[N,T,1024] h0) => (float[N,T,1024] h128) {{ {layers} }}")


if __name__ == "__main__":
    main(globals())
