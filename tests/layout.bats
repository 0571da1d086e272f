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

@test "so does a shared type's name that has a second meaning" {
    mkdir lib
    echo 'typedef struct Site {' | tee lib/one.c >lib/other.c
    "$ROOT/scripts/check-names" lib
    mv lib/one.c lib/one.h
    run -1 "$ROOT/scripts/check-names" lib
    contains "$output" "Site names several types" lib/one.h lib/other.c
}
