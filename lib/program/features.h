// What a program may require of its reader, beyond version 2 of the format. A reader refuses one that it lacks by name.
//
// To add one, give it a row here, and call codec_uses in the schema wherever a program depends on it. Its keys need no
// migration, as they are absent from older plans.
#pragma once

// clang-format off
#define FEATURES(X)                                                                                                    \
    X(SHARED_HEADS,    "shared_heads")    /* attention has fewer heads of keys than of queries */                      \
    X(CAPPED_SCORES,   "capped_scores")   /* attention passes its scores through tanh */                               \
    X(ALIASES,         "aliases")         /* a scratch buffer lies where another does */                               \
    X(DEFAULTS,        "defaults")        /* an input has a default value */                                           \
    X(LATE_STARTS,     "late_starts")     /* a launch may not overlap the one before it */                             \
    X(RESIDENT_BLOCKS, "resident_blocks") /* a launch's blocks wait for each other */                                  \
    X(SUPPRESSION,     "suppression")     /* a kernel does non-maximum suppression */                                  \
    X(PLUGINS,         "plugins")         /* a kernel is a user's own */                                               \
    X(STATE,           "state")           /* a context keeps tensors from run to run */                                \
    X(DRAWS,           "draws")           /* a context keeps counters for random numbers */
// clang-format on

#define X(constant, name) FEATURE_##constant,
typedef enum Feature { FEATURES(X) FEATURE_COUNT } Feature;
#undef X
