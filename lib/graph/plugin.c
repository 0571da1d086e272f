// Reads a file of users' kernels.
#include "graph/plugin.h"

#include "base/file.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_THREADS = 256, MOST_THREADS = 1024, MOST_SHARED_BYTES = 227 << 10 };
static const char blanks[] = " \t\r", separators[] = " \t\r=,"; // a formatter puts blanks around "="

bool is_identifier(const char *text) {
    if (!*text || isdigit((unsigned char)*text)) return false;
    while (*text == '_' || isalnum((unsigned char)*text)) text++;
    return !*text;
}

static bool read_number(const char *key, const char *text, int low, int high, int *number, Error *err) {
    char *end;
    long value = strtol(text, &end, 10);
    *number = (int)value;
    return (end != text && !*end && value >= low && value <= high) ||
           error_set(err, "%s is \"%s\", and must be from %d to %d", key, text, low, high);
}

static bool read_setting(Plugin *plugin, const char *word, const char *value, Error *err) {
    if (!strcmp(word, "threads")) return read_number(word, value, 1, MOST_THREADS, &plugin->threads, err);
    if (!strcmp(word, "shared")) return read_number(word, value, 0, MOST_SHARED_BYTES, &plugin->shared_bytes, err);
    if (strcmp(word, "blocks") != 0) return error_set(err, "\"%s\" is none of threads, blocks and shared", word);
    plugin->grid = !strcmp(value, "elements") ? GRID_ELEMENTS : !strcmp(value, "rows") ? GRID_ROWS : GRID_FIXED;
    return plugin->grid != GRID_FIXED || read_number(word, value, 1, INT_MAX, &plugin->blocks, err) ||
           error_hint(err, "blocks=elements, blocks=rows, or a number");
}

// `words` are those after "#pragma quench".
static bool read_pragma(Plugin *plugin, char *words, const Plugins *earlier, Error *err) {
    char *comment = strstr(words, "//"), *rest;
    if (comment) *comment = 0;
    const char *kind = strtok_r(words, blanks, &rest);
    plugin->name = kind ? strtok_r(NULL, blanks, &rest) : NULL;
    if (!plugin->name || strcmp(kind, "operator") != 0 || !is_identifier(plugin->name))
        return error_set(err, "the pragma must read \"#pragma quench operator NAME\"");
    LIST_EACH (other, *earlier)
        if (!strcmp(other->name, plugin->name)) return error_set(err, "%s has a kernel already", plugin->name);
    for (char *word; (word = strtok_r(NULL, separators, &rest));)
        if (!read_setting(plugin, word, strtok_r(NULL, separators, &rest) ?: "", err)) return false;
    return true;
}

// What follows the word and the blanks before it, or NULL.
static const char *after_word(const char *text, const char *word) {
    text = text ? text + strspn(text, blanks) : NULL;
    return text && !strncmp(text, word, strlen(word)) ? text + strlen(word) : NULL;
}

bool plugins_read(Arena *arena, const char *path, Plugins *plugins, Error *err) {
    Mapping file;
    if (!file_map(path, &file, err)) return false;
    bool is_text = !file.bytes || !memchr(file.data, 0, file.bytes);
    char *source =
        arena_printf(arena, "%.*s", (int)MIN(file.bytes, INT_MAX), file.bytes ? (const char *)file.data : "");
    file_unmap(&file);
    if (!is_text) {
        error_set(err, "%s is not CUDA source: a compiled library cannot be loaded", path);
        return error_hint(err,
                          "no --plugins for the plugins that are built in, which onnx-info --list-operators shows");
    }
    if (!strncmp(source, "\xef\xbb\xbf", 3)) source += 3;
    char *line = source;
    for (int number = 1; *line; number++) {
        size_t length = strcspn(line, "\n");
        const char *words = after_word(after_word(after_word(line, "#"), "pragma"), "quench");
        if (words) {
            Plugin plugin = {.path = path, .source = source, .line = number, .threads = USUAL_THREADS};
            if (!read_pragma(&plugin, arena_printf(arena, "%.*s", (int)(line + length - words), words), plugins, err))
                return error_context(err, "%s:%d", path, number);
            LIST_PUSH(arena, *plugins, plugin);
            memset(line, ' ', length);
        }
        line += length + (line[length] != 0);
    }
    if (plugins->count) return true;
    error_set(err, "%s names no operator", path);
    return error_hint(err, "a line \"#pragma quench operator NAME\" before each operator's device function");
}
