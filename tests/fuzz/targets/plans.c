// A plan: a whole archive, or the JSON of its programs, which in an archive the checksums would stop.
#include "../fuzz.h"
#include "program/archive.h"
#include "program/cost.h"
#include "program/inputs.h"
#include "program/schema.h"

#include <inttypes.h>

enum { MOST_BLOB_BYTES = 1 << 20 };

// A blob's name is its size.
static const void *sized_blob(void *arena, const char *name, size_t *bytes) {
    *bytes = strtoumax(name, NULL, 10);
    return *bytes <= MOST_BLOB_BYTES ? arena_alloc(arena, *bytes) : NULL;
}

static void inspect(Arena *arena, const Program *program) {
    program_cost(program, program_sizes(arena, program, NULL));
    program_input_specs(arena, program);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    Arena arena = {0};
    Error err;
    json_t *json = json_loadb((const char *)data, bytes, 0, NULL);
    if (json) {
        const Program *program = program_from_json(&arena, json, &(Blobs){NULL, sized_blob, &arena}, &err);
        if (program) inspect(&arena, program);
        json_decref(json);
    } else {
        Plan *plan = plan_read(data, bytes, &err);
        if (plan) inspect(&arena, plan->programs.items[0]);
        plan_free(plan);
    }
    arena_free(&arena);
    return 0;
}
