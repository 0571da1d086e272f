// plan-report: turns manifests into a table, CSV or a web page, and compares them with an earlier run's.
#include "base/words.h"
#include "cli/tool.h"
#include "report/report.h"

typedef enum Format { FORMAT_TABLE, FORMAT_CSV, FORMAT_HTML, FORMAT_UNSET } Format;

static struct {
    Format format;
    bool csv, html;
    const char *against;
    double slower, worse;
} settings = {.format = FORMAT_UNSET, .slower = 10, .worse = 10};

static Format chosen_format(const char *path) {
    if (settings.format != FORMAT_UNSET) return settings.format;
    if (settings.csv || settings.html) return settings.csv ? FORMAT_CSV : FORMAT_HTML;
    if (path && (path_ends_with(path, ".html") || path_ends_with(path, ".htm"))) return FORMAT_HTML;
    return path && path_ends_with(path, ".csv") ? FORMAT_CSV : FORMAT_TABLE;
}

static bool read_earlier(const char *path, json_t *records, Error *err) {
    JsonLines lines = {.stream = fopen(path, "re"), .limit = MAX_MANIFEST_LINE_BYTES};
    if (!lines.stream) return error_errno(err, "%s", path);
    json_t *record;
    bool read;
    while ((read = manifest_read(&lines, &record, err)) && record) json_array_append_new(records, record);
    json_lines_close(&lines);
    (void)fclose(lines.stream);
    if (!read) return error_context(err, "%s", path);
    return json_array_size(records) || error_set(err, "%s holds no manifest", path);
}

// The report is written even when it shows a regression.
static bool deliver(Job *job, Rows rows, Findings regressions, Error *err) {
    const char *path = job_output_option(job);
    Text text = {.arena = job->arena};
    switch (chosen_format(path)) {
    case FORMAT_CSV: report_csv(&text, rows); break;
    case FORMAT_HTML: report_html(&text, rows, regressions); break;
    default: report_table(&text, rows);
    }
    if (!path) return (fputs(text.chars, stdout) >= 0 && !fflush(stdout)) || error_errno(err, "standard output");
    Output *output = job_output(job, "", err);
    return output && output_write(output, text.chars, text.length, err) && output_commit(output, err);
}

static bool report(Job *job, json_t *records, Error *err) {
    if (!json_array_size(records)) return error_set(err, "there are no manifests to report on");
    json_t *earlier = json_array();
    bool done = !settings.against || read_earlier(settings.against, earlier, err);
    Rows rows = report_rows(job->arena, records);
    Tolerances tolerances = {settings.slower / 100, settings.worse / 100};
    Findings regressions = report_regressions(job->arena, rows, report_rows(job->arena, earlier), tolerances);
    json_decref(earlier);
    if (!done || !deliver(job, rows, regressions, err)) return false;
    LIST_EACH (finding, regressions) job_say(job, "%s", *finding);
    if (!regressions.count) return true;
    return error_set(err, "%d regression%s against %s", regressions.count, plural(regressions.count), settings.against);
}

static const Option options[] = {
    CHOICE_OPTION("format", &settings.format, "table|csv|html",
                  "the report's form (default: by -o's extension, or table)"),
    FLAG_OPTION("csv", &settings.csv, "the same as --format csv"),
    FLAG_OPTION("html", &settings.html, "the same as --format html"),
    PATH_OPTION("against", &settings.against, "FILE", "an earlier run's manifests: exit 1 on a regression",
                .aliases = "baseline"),
    REAL_OPTION("max-slowdown", &settings.slower, "PERCENT", "how much longer a median may be (default: 10)"),
    REAL_OPTION("max-error-growth", &settings.worse, "PERCENT",
                "how much larger an error or a loss may be (default: 10)"),
    {0}};

static const Example examples[] = {
    {"compare plans", "plan-bench a.plan b.plan | plan-report"},
    {"make a page with charts", "plan-report results.jsonl -o report.html"},
    {"fail when something got worse", "plan-report today.jsonl --against yesterday.jsonl"},
    {0}};

int main(int argc, char **argv) {
    return tool_main(&(Tool){.name = "plan-report",
                             .summary = "turn manifests into a table, CSV or a web page",
                             .description = "Reads manifests from files or standard input, and prints a row for each: "
                                            "its precision, error and time, or why it failed. The page is one "
                                            "self-contained file, with speed against error for each model, and time "
                                            "and error by layer where plan-bench --profile and plan-diff gave them.",
                             .options = options,
                             .examples = examples,
                             .input_key = "plan",
                             .writes = true,
                             .prints = true,
                             .gather = report},
                     argc, argv);
}
