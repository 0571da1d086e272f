// Collects the tactics' offers for a kernel and keeps the few that are worth timing.
#pragma once
#include "cuda/rejects.h"
#include "cuda/tune/tuner.h"

#include <regex.h>

// What tests and benchmarks may change through the environment. See docs/internals/gpu.md.
typedef struct Overrides {
    bool filtered;
    regex_t filter;  // QUENCH_TACTIC
    int length;      // QUENCH_SHORTLIST, or 0
    int pick;        // QUENCH_CANDIDATE, or -1
    const char *log; // QUENCH_TUNING_LOG, or NULL
} Overrides;

bool overrides_read(Overrides *overrides, Error *err);
void overrides_free(Overrides *overrides);

typedef struct Shortlist {
    LIST(Trial) trials; // the most promising first
    Trial *best;        // once one is chosen
    Trial fallback;     // the most promising that applies at every size
    Trial far;          // and that applies at the contest's `beyond`, if it has that
    Trial former;       // the contest's, if it is still offered
} Shortlist;

typedef struct Contest {
    const Overrides *overrides;
    const Rejects *rejects;
    bool is_timed;         // else only the best candidate of each span is kept
    double unpacking;      // microseconds that every tactic but int4 takes besides
    const Winner *former;  // in a refit; else NULL
    bool is_guess;         // at sizes that no user asked for
    const int64_t *beyond; // NULL, or the symbols of a larger run
} Contest;

Shortlist shortlist_make(Site *site, const Contest *contest);
bool trials_log(const Program *program, const Trials *trials, const char *path, Error *err); // appends JSON Lines
