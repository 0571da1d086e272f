// Reports on manifests: tables, a web page, and comparisons with an earlier run.
#pragma once
#include "base/json.h"

typedef struct LayerFigure {
    const char *name;
    double value;
} LayerFigure;

typedef LIST(LayerFigure) LayerFigures;

// One record. Text that it lacks is "", and figures that it lacks are NaN. The text belongs to the record.
typedef struct Row {
    const char *model, *precision, *target, *device, *shapes;
    const char *failure;
    double median_ms, p99_ms, throughput, error;
    const char *metric;
    double loss;                // by that metric
    double narrow_share;        // of the multiply-adds, those in 8 bits or fewer
    double speedup;             // over the model's widest float plan on the same device, at the same shapes
    LayerFigures times, errors; // as plan-bench and plan-diff list them
} Row;

typedef LIST(Row) Rows;

// Each model's rows are together, in the order given.
Rows report_rows(Arena *arena, const json_t *records);

typedef struct Tolerances {
    double time, error; // fractions
} Tolerances;

typedef LIST(const char *) Findings;

// What got slower or less accurate, began to fail, or is gone. Times are compared only on one device at one shape.
Findings report_regressions(Arena *arena, Rows rows, Rows earlier, Tolerances tolerances);

typedef struct Column {
    const char *title, *key;                           // for people, and for CSV
    size_t offset;                                     // in Row
    const char *(*figure)(Arena *arena, double value); // NULL for a column of text
} Column;

// Ends with {0}. The first NAMING_COLUMNS say which row it is, and the last is the failure.
enum { NAMING_COLUMNS = 3 };
extern const Column report_columns[];
const char *cell_text(Arena *arena, const Column *column, const Row *row);
bool column_is_empty(Arena *arena, const Column *column, Rows rows);
const char *figure_text(Arena *arena, double value); // three digits that matter, or all those before the point

void report_table(Text *text, Rows rows);
void report_csv(Text *text, Rows rows);
void report_html(Text *page, Rows rows, Findings regressions);
