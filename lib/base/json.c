// Reads JSON and JSON Lines, and makes JSON values of text and figures.
#include "base/json.h"
#include "base/file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static size_t mark_bytes(const void *text, size_t bytes) {
    return bytes >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
}

static void append_letter(JsonLines *lines, char letter) {
    if (lines->length == lines->capacity) {
        lines->capacity = MAX(4096, 2 * lines->capacity);
        lines->chars = realloc(lines->chars, lines->capacity);
        if (!lines->chars) abort();
    }
    lines->chars[lines->length++] = letter;
}

// Stops one byte past the limit, as a stream may never end its line. Returns false at the end of the stream.
static bool read_line(JsonLines *lines) {
    lines->line += !lines->is_cut;
    lines->length = 0;
    int letter = 0;
    while (lines->length <= lines->limit && (letter = getc_unlocked(lines->stream)) != EOF && letter != '\n')
        append_letter(lines, (char)letter);
    lines->is_cut = lines->length > lines->limit;
    append_letter(lines, 0);
    lines->length--;
    return letter != EOF || lines->length;
}

bool json_lines_next(JsonLines *lines, const char **text, Error *err) {
    *text = NULL;
    while (!feof(lines->stream) && !ferror(lines->stream)) {
        bool is_remainder = lines->is_cut;
        if (!read_line(lines)) break;
        bool in_mebibytes = lines->limit >> 20;
        if (lines->is_cut)
            return error_set(err, "line %d is longer than the limit of %zu %s", lines->line,
                             lines->limit >> (in_mebibytes ? 20 : 10), in_mebibytes ? "MiB" : "KiB");
        if (is_remainder) continue;
        if (strlen(lines->chars) < lines->length) return error_set(err, "line %d is not UTF-8 text", lines->line);
        const char *start = lines->chars + mark_bytes(lines->chars, lines->length);
        start += strspn(start, " \t\r");
        if (!*start) continue;
        *text = start;
        return true;
    }
    return !ferror(lines->stream) || error_errno(err, "line %d", lines->line);
}

void json_lines_close(JsonLines *lines) {
    free(lines->chars);
    lines->chars = NULL;
    lines->capacity = 0;
}

// Fifteen digits read better, and are used whenever they lose nothing.
static char *record_line(const json_t *record) {
    char *line = json_dumps(record, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_t *read_back = line ? json_loads(line, 0, NULL) : NULL;
    bool exact = json_equal(read_back, record);
    json_decref(read_back);
    if (exact) return line;
    free(line);
    return json_dumps(record, JSON_COMPACT);
}

bool json_lines_write(FILE *stream, const json_t *record, Error *err) {
    char *line = record_line(record);
    bool written =
        (line && fprintf(stream, "%s\n", line) > 0 && !fflush(stream)) || error_errno(err, "cannot write the manifest");
    free(line);
    return written;
}

const char *record_text(const json_t *record, const char *key) {
    return json_string_value(json_object_get(record, key));
}

double record_number(const json_t *record, const char *key) { return json_number_value(json_object_get(record, key)); }

void record_set_text(json_t *record, const char *key, const char *text) {
    if (text)
        json_object_set_new(record, key, json_text(text));
    else
        json_object_del(record, key);
}

bool text_is_utf8(const char *text) {
    json_t *string = json_string(text);
    bool is_valid = string;
    json_decref(string);
    return is_valid;
}

json_t *json_text(const char *text) {
    json_t *string = json_string(text);
    if (string) return string;
    char *plain = strdup(text);
    if (!plain) abort();
    for (char *letter = plain; *letter; letter++)
        if (*letter & 0x80) *letter = '?';
    string = json_string(plain);
    free(plain);
    return string;
}

json_t *json_read_file(const char *path, Error *err) {
    Mapping file;
    json_error_t failure;
    if (!file_map(path, &file, err)) return NULL;
    size_t mark = mark_bytes(file.data, file.bytes);
    json_t *value = json_loadb((const char *)file.data + mark, file.bytes - mark, JSON_REJECT_DUPLICATES, &failure);
    file_unmap(&file);
    if (!value) error_set(err, "%s: line %d, column %d: %s", path, failure.line, failure.column, failure.text);
    return value;
}

json_t *json_figure(double value) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.6g", value);
    return isfinite(value) ? json_real(strtod(digits, NULL)) : json_null();
}
