# The sets of the harness's cases that a GPU runs, as its options. pack.sh compiles their kernels beforehand.
# shellcheck disable=SC2034

main_cases=('^([^g]|g[^e])') # all but general-*
mma_cases=('^(matmul|batched|conv|depthwise|dequantized|attention)-([^h]|$)|^tuned-(conv|stem|int4|step|sparse)')
turing_cases=(--candidates 2 '^tuned-(matmul(-odd|-f16)?$|conv(-strided|-dilated|-grouped)?$|stem-pool)|^attention-ampere')
random_cases=(--random "${RANDOM_GRAPHS:-120}")
schedule_cases=(--candidates 1 --typical ^general-)
candidate_cases=(--candidates 20 --typical --tactic '^(pointwise|reduce|scan|sort|scatter|histogram|tiled|direct|warp|bundle)' ^general-)

# in_shards COUNT COMMAND..: runs the command that many times at once, each with I/COUNT as its last argument.
in_shards() { seq --format "%g/$1" 0 $(($1 - 1)) | OMP_NUM_THREADS=1 xargs --max-args 1 --max-procs "$1" "${@:2}"; }
