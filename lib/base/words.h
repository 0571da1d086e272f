// Words for people: the nearest name to a mistyped one, and sizes.
#pragma once
#include "base/arena.h"

#include <stdint.h>

// Starts as {.typed = name}. After each candidate is offered, `best` is the nearest, or NULL when none is near.
typedef struct Nearest {
    const char *typed, *best;
    int distance;
} Nearest;

void nearest_offer(Nearest *nearest, const char *candidate);
// Whether the word is, in either case, among those that spaces separate in the list.
bool is_listed(const char *list, const char *word, size_t length);
// Sets *chosen to the place of `value`, in either case, among choices such as "max|entropy|mse".
bool choice_parse(const char *choices, const char *value, int *chosen, Error *err);

const char *bytes_text(Arena *arena, int64_t bytes);  // such as "12.3 MB"
char *printable_text(Arena *arena, const char *text); // with no control codes for a terminal to obey
static inline const char *plural(int64_t count) { return count == 1 ? "" : "s"; }
