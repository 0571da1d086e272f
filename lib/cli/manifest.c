// Reads, checks and writes the records of manifests.
#include "cli/manifest.h"

#include <stdlib.h>

static bool check_record(const json_t *record, Error *err) {
    static const char *const texts[] = {"name",    "model", "source",    "data",    "image", "calib",
                                        "samples", "plan",  "operators", "plugins", "state"};
    if (!json_is_object(record)) return error_set(err, "a record is an object such as {\"model\": \"m.onnx\"}");
    const json_t *version = json_object_get(record, "manifest_version");
    if (version && json_number_value(version) != MANIFEST_VERSION)
        return error_set(err, "its manifest_version is not %d, the one that this tool reads", MANIFEST_VERSION);
    for (int i = 0; i < COUNT_OF(texts); i++) {
        const json_t *value = json_object_get(record, texts[i]);
        if (value && !json_is_string(value) && !json_is_null(value))
            return error_set(err, "\"%s\" is not a string", texts[i]);
    }
    const json_t *batch = json_object_get(record, "batch");
    if (batch && !json_is_null(batch) && json_integer_value(batch) < 1)
        return error_set(err, "\"batch\" is not a whole number above 0");
    return true;
}

bool manifest_read(JsonLines *lines, json_t **record, Error *err) {
    const char *text;
    json_error_t failure;
    *record = NULL;
    if (!json_lines_next(lines, &text, err)) return false;
    if (!text) return true;
    json_t *parsed = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &failure);
    if (!parsed) {
        error_set(err, "line %d, column %d: not a JSON record: %s", lines->line, failure.column, failure.text);
        return error_hint(err, "one object on each line, as jq -c writes them; give models and plans as arguments");
    }
    if (check_record(parsed, err)) *record = parsed;
    if (!*record) json_decref(parsed);
    return *record || error_context(err, "line %d", lines->line);
}

void record_set_error(json_t *record, const char *tool, const Error *err) {
    json_object_set_new(
        record, "error",
        json_pack("{ss so so}", "tool", tool, "message", json_text(err->message), "hint", json_text(err->hint)));
}
