// Work that allocates freely from an arena, and fails with an error, not an abort, when memory runs out.
#pragma once
#include "base/arena.h"

typedef bool Attempted(void *context, Error *err);

// Runs the work. If the arena or one of its temporaries runs out, the work is left where it stands, so all that it must
// give back has to be reachable from `context`.
bool attempt(Arena *arena, Attempted *work, void *context, Error *err);

// An arena for a function's own use, which runs out as `arena` does. They are closed in the reverse order.
void temporary_open(Arena *temporary, const Arena *arena);
void temporary_close(Arena *temporary);
