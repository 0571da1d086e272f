# What `make lint` checks of the library's layout.
load helpers

@test "an include that goes against the order of the folders fails the check, with its place" {
    mkdir -p lib/{graph,cuda}
    echo '#include "graph/graph.h"' >lib/cuda/generate.c
    "$ROOT/scripts/check-layout" lib
    echo '#include "cuda/generate.h"' >lib/graph/graph.c
    run -1 "$ROOT/scripts/check-layout" lib
    contains "$output" "lib/graph/graph.c:1" "may not include cuda/"
}
