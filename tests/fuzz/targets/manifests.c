// A stream of manifests, as far as each form of report.
#include "../fuzz.h"
#include "cli/manifest.h"
#include "report/report.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    if (!bytes) return 0;
    Arena arena = {0};
    Error err;
    JsonLines lines = {.stream = fmemopen((void *)data, bytes, "r"), .limit = MAX_MANIFEST_LINE_BYTES};
    json_t *records = json_array(), *record;
    while (manifest_read(&lines, &record, &err) && record) json_array_append_new(records, record);
    json_lines_close(&lines);
    fclose(lines.stream);
    Rows rows = report_rows(&arena, records);
    Text text = {.arena = &arena}, page = {.arena = &arena};
    report_table(&text, rows);
    report_csv(&text, rows);
    report_html(&page, rows, report_regressions(&arena, rows, rows, (Tolerances){-0.5, -0.5}));
    if (strstr(page.chars, "<script")) abort();
    json_decref(records);
    arena_free(&arena);
    return 0;
}
