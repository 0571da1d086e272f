// Manifests: JSON Lines with one record a model. A record is a jansson object.
#pragma once
#include "base/json.h"

enum { MANIFEST_VERSION = 1, MAX_MANIFEST_LINE_BYTES = 16 << 20 };

// Sets *record to a new reference, or to NULL at the end. The keys that the tools know are checked for their types.
bool manifest_read(JsonLines *lines, json_t **record, Error *err);

void record_set_error(json_t *record, const char *tool, const Error *err);
