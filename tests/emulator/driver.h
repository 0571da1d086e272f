// What the stand-ins for the driver's functions share. Each returns 0 or one of the driver's error numbers.
#pragma once
#include "emulator.h"
#include "runtime/cuda/driver.h"

#include <stdio.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, NOT_FOUND = 500 };

// The real driver only says that a value is invalid; this says which rule was broken.
#define REQUIRE(rule)                                                                                                  \
    do {                                                                                                               \
        if (!(rule)) return fprintf(stderr, "emulator: %s requires %s\n", __func__, #rule), INVALID_VALUE;             \
    } while (0)

typedef struct Function {
    const char *name;
    const EmulatedEntry *entry;
    unsigned shared_limit;
} Function;

bool has_context(void); // on this host thread
int emulated_multiprocessors(void);
int blocks_at_once(int threads, size_t shared_bytes); // on one multiprocessor
int check_unsafe_call(void); // fails, and spoils it, during a capture that forbids such calls to this thread
