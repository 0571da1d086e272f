# A sample of the sweep's half that needs no GPU.
load ../helpers

@test "a recommender and a flow network stay on the tensor cores, spill nothing, and have no more launches than they need" {
    need_nvrtc
    "$PYTHON" "$ROOT/tests/zoo/sweep.py" --static --kept-graphs --tools "$(dirname "$(command -v plan-build)")" --work . dlrm warper >rows.jsonl
    [[ $(jq -sc 'map(.network) | sort' rows.jsonl) == '["dlrm","warper"]' ]]
    holds '.ordinary_cores == [] and .spills == [] and .share.int8 > 0.9' rows.jsonl
    holds '.launches <= {dlrm: 12, warper: 46}[.network] and (.copies | length) <= {dlrm: 0, warper: 3}[.network]' rows.jsonl
}
