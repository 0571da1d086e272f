// Writes each message to standard error in one piece, because the tools of a pipeline share it.
#include "cli/terminal.h"
#include "base/words.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"

bool terminal_is_interactive(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && !strcmp(kind, "dumb"));
}

static bool has_colour(void) {
    const char *refusal = getenv("NO_COLOR");
    return terminal_is_interactive() && !(refusal && *refusal);
}

static void write_message(const char *tool, const char *colour, const char *message) {
    Arena arena = {0};
    bool coloured = has_colour();
    fputs(arena_printf(&arena, "%s%s%s:%s %s\n", terminal_is_interactive() ? CLEAR_LINE : "", coloured ? colour : "",
                       tool, coloured ? "\033[0m" : "", printable_text(&arena, message)),
          stderr);
    arena_free(&arena);
}

void terminal_say(const char *tool, const char *subject, const char *message) {
    Arena arena = {0};
    write_message(tool, "\033[1m", subject ? arena_printf(&arena, "%s: %s", subject, message) : message);
    arena_free(&arena);
}

void terminal_error(const char *tool, const Error *err) {
    write_message(tool, "\033[1;31m", error_text(err->message, err->hint).chars);
}

void terminal_show_progress(const Progress *progress) {
    static const char bar[] = "##############################";
    int width = (int)sizeof bar - 1;
    long long done = progress->done, total = progress->total;
    if (!progress->label)
        fputs(CLEAR_LINE, stderr);
    else if (total)
        fprintf(stderr, CLEAR_LINE "%s [%-*.*s] %lld/%lld", progress->label, width, (int)(width * (double)done / total),
                bar, done, total);
    else
        fprintf(stderr, CLEAR_LINE "%s %lld", progress->label, done);
}
