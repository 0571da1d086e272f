// The candidates whose code did not compile, which a later try at the same program leaves out.
#pragma once
#include "cuda/tactics/tactic.h"

typedef struct Reject {
    int kernel;
    const Tactic *tactic; // NULL for a loop as one launch
    const char *name;
} Reject;

// Starts as {arena}.
typedef struct Rejects {
    Arena *arena;
    LIST(Reject) all;
} Rejects;

// Adds the variant if the compiler has refused one of its modules.
void rejects_note(Rejects *rejects, const Program *program, int kernel, const Tactic *tactic, const Variant *variant);
bool rejects_candidate(const Rejects *rejects, int kernel, const Candidate *candidate);
bool rejects_loop(const Rejects *rejects, int kernel);
void rejects_annotate(const Rejects *rejects, Program *program); // says so in their kernels' notes
