// A report's columns, as a table for a terminal and as CSV.
#include "report/report.h"

#include "base/words.h"

#include <math.h>
#include <string.h>

const char *figure_text(Arena *arena, double value) {
    return arena_printf(arena, value >= 100 && value < 1e9 ? "%.0f" : "%.3g", value);
}

static const char *percent_text(Arena *arena, double value) { return arena_printf(arena, "%.0f%%", value * 100); }

static const char *ratio_text(Arena *arena, double value) { return arena_printf(arena, "%.2fx", value); }

const Column report_columns[] = {{"model", "model", offsetof(Row, model), NULL},
                                 {"precision", "precision", offsetof(Row, precision), NULL},
                                 {"target", "target", offsetof(Row, target), NULL},
                                 {"8-bit", "narrow_share", offsetof(Row, narrow_share), percent_text},
                                 {"error", "error", offsetof(Row, error), figure_text},
                                 {"loss", "loss", offsetof(Row, loss), figure_text},
                                 {"metric", "metric", offsetof(Row, metric), NULL},
                                 {"median ms", "median_ms", offsetof(Row, median_ms), figure_text},
                                 {"p99 ms", "p99_ms", offsetof(Row, p99_ms), figure_text},
                                 {"per second", "throughput", offsetof(Row, throughput), figure_text},
                                 {"speed-up", "speedup", offsetof(Row, speedup), ratio_text},
                                 {"device", "device", offsetof(Row, device), NULL},
                                 {"shapes", "shapes", offsetof(Row, shapes), NULL},
                                 {"failure", "failure", offsetof(Row, failure), NULL},
                                 {0}};

static double cell_figure(const Column *column, const Row *row) {
    return *(const double *)((const char *)row + column->offset);
}

const char *cell_text(Arena *arena, const Column *column, const Row *row) {
    if (!column->figure) return *(const char *const *)((const char *)row + column->offset);
    return isnan(cell_figure(column, row)) ? "" : column->figure(arena, cell_figure(column, row));
}

bool column_is_empty(Arena *arena, const Column *column, Rows rows) {
    LIST_EACH (row, rows)
        if (*cell_text(arena, column, row)) return false;
    return true;
}

static int characters(const char *text) {
    int count = 0;
    for (; *text; text++) count += (*text & 0xc0) != 0x80;
    return count;
}

// A line break or a tab in a name would start another row or cell.
static const char *one_line(Arena *arena, const char *text) {
    char *line = printable_text(arena, text);
    for (char *gap = line; (gap = strpbrk(gap, "\n\t"));) *gap = ' ';
    return line;
}

// `row` is NULL for the titles.
static const char *shown(Arena *arena, const Column *column, const Row *row) {
    return row ? one_line(arena, cell_text(arena, column, row)) : column->title;
}

// A failure follows the cells that name the row, so that it widens no column.
static void table_line(Text *text, const int *widths, const Row *row) {
    bool failed = row && *row->failure;
    int owed = 0;
    for (int i = 0; report_columns[i + 1].title && !(failed && i == NAMING_COLUMNS); i++) {
        if (!widths[i]) continue;
        const char *cell = shown(text->arena, &report_columns[i], row);
        int padding = widths[i] - characters(cell), before = report_columns[i].figure ? padding : 0;
        if (*cell) text_printf(text, "%*s%s", owed + before, "", cell);
        owed = *cell ? padding - before + 2 : owed + padding + 2;
    }
    if (failed) text_printf(text, "%*sFAILED %s", owed, "", one_line(text->arena, row->failure));
    text_printf(text, "\n");
}

void report_table(Text *text, Rows rows) {
    int widths[COUNT_OF(report_columns)] = {0};
    for (int i = 0; report_columns[i].title; i++) {
        const Column *column = &report_columns[i];
        if (column_is_empty(text->arena, column, rows)) continue;
        widths[i] = characters(column->title);
        LIST_EACH (row, rows) widths[i] = MAX(widths[i], characters(shown(text->arena, column, row)));
    }
    table_line(text, widths, NULL);
    LIST_EACH (row, rows) table_line(text, widths, row);
}

// An apostrophe keeps a spreadsheet from taking the text for a formula.
static void csv_text(Text *text, const char *cell) {
    cell = one_line(text->arena, cell);
    const char *first = cell + strspn(cell, " ");
    bool is_formula = *first && strchr("=+-@", *first), quoted = is_formula || strpbrk(cell, ",;\"");
    text_printf(text, "%s%s", quoted ? "\"" : "", is_formula ? "'" : "");
    for (; *cell; cell++) text_printf(text, "%c%s", *cell, *cell == '"' ? "\"" : "");
    text_printf(text, "%s", quoted ? "\"" : "");
}

void report_csv(Text *text, Rows rows) {
    for (const Column *column = report_columns; column->title; column++)
        text_printf(text, "%s%c", column->key, column[1].title ? ',' : '\n');
    LIST_EACH (row, rows) {
        for (const Column *column = report_columns; column->title; column++) {
            if (!column->figure)
                csv_text(text, cell_text(text->arena, column, row));
            else if (!isnan(cell_figure(column, row)))
                text_printf(text, "%.6g", cell_figure(column, row));
            text_printf(text, "%c", column[1].title ? ',' : '\n');
        }
    }
}
