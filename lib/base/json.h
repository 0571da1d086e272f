// JSON as the tools read and write it, over jansson. A record is an object.
#pragma once
#include "base/arena.h"

#include <jansson.h>
#include <stdio.h>

// Reads JSON Lines, with any of CRLF, blank lines and a byte-order mark. Starts as {.stream = .., .limit = ..}.
typedef struct JsonLines {
    FILE *stream;
    size_t limit; // the longest line, in bytes
    int line;     // the number of the last one read
    bool is_cut;  // that one passed the limit, and its end is yet to be read
    char *chars;
    size_t length, capacity;
} JsonLines;

// Sets *text to the next line that is not blank, or to NULL at the end. After an error the next line can be read.
bool json_lines_next(JsonLines *lines, const char **text, Error *err);
void json_lines_close(JsonLines *lines);                               // leaves the stream open
bool json_lines_write(FILE *stream, const json_t *record, Error *err); // one line, flushed

const char *record_text(const json_t *record, const char *key);          // NULL unless it is a string
double record_number(const json_t *record, const char *key);             // 0 unless it is a number
void record_set_text(json_t *record, const char *key, const char *text); // NULL removes the key

bool text_is_utf8(const char *text); // as JSON needs it to be
// A JSON string from any bytes: if they are not UTF-8, those outside ASCII become '?'.
json_t *json_text(const char *text);
// A figure with six digits that matter; null when it is not finite.
json_t *json_figure(double value);
// Reads a whole JSON file, which may start with a byte-order mark. Errors give the path, line and column.
json_t *json_read_file(const char *path, Error *err);
