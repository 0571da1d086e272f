// Errors as values: a failing function fills one in and returns false or NULL, and each caller adds what it knows.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

typedef struct Error {
    char message[2048]; // the cause, led by where it arose: `m.onnx: node "/stem/Conv": the kernel has ...`
    char hint[512];     // what to try, or empty
    bool misused;       // the fault is in what the user asked for, not in the model
    bool exhausted;     // the GPU's memory ran out, so the work may yet be done elsewhere
} Error;

// Each returns false, so that a caller can `return error_set(...)`.
bool error_set(Error *err, const char *format, ...) PRINTF_LIKE(2);     // a new cause; clears the rest
bool error_errno(Error *err, const char *format, ...) PRINTF_LIKE(2);   // the same, followed by errno's text
bool error_context(Error *err, const char *format, ...) PRINTF_LIKE(2); // puts "context: " before the message
bool error_hint(Error *err, const char *format, ...) PRINTF_LIKE(2);
bool error_out_of_memory(Error *err, size_t bytes); // a new cause: the host could not give that many more
bool error_misused(Error *err); // marks the cause that is set, so that a tool exits as for wrong usage

typedef struct ErrorText {
    char chars[sizeof(Error) + sizeof "\n  try: "];
} ErrorText;

ErrorText error_text(const char *message, const char *hint); // both as one, for another program's error
