// Formats error values.
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define FORMAT_INTO(buffer, format)                                                                                    \
    do {                                                                                                               \
        va_list arguments;                                                                                             \
        va_start(arguments, format);                                                                                   \
        vsnprintf(buffer, sizeof(buffer), format, arguments);                                                          \
        va_end(arguments);                                                                                             \
    } while (0)

static void append_cause(Error *err, const char *cause) {
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof err->message - used, ": %.*s", (int)(sizeof err->message - used), cause);
}

bool error_set(Error *err, const char *format, ...) {
    FORMAT_INTO(err->message, format);
    err->hint[0] = 0;
    err->misused = err->exhausted = false;
    return false;
}

bool error_errno(Error *err, const char *format, ...) {
    const char *cause = strerror(errno);
    FORMAT_INTO(err->message, format);
    append_cause(err, cause);
    err->hint[0] = 0;
    err->misused = err->exhausted = false;
    return false;
}

bool error_context(Error *err, const char *format, ...) {
    Error inner = *err;
    FORMAT_INTO(err->message, format);
    append_cause(err, inner.message);
    return false;
}

bool error_hint(Error *err, const char *format, ...) {
    FORMAT_INTO(err->hint, format);
    return false;
}

bool error_out_of_memory(Error *err, size_t bytes) {
    return error_set(err, "out of memory, with %.1f MB more needed", (double)bytes / 1e6);
}

bool error_misused(Error *err) {
    err->misused = true;
    return false;
}

ErrorText error_text(const char *message, const char *hint) {
    ErrorText text;
    snprintf(text.chars, sizeof text.chars, "%s%s%s", message, *hint ? "\n  try: " : "", hint);
    return text;
}
