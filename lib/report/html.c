// A report as one web page, with its charts drawn in SVG. It has no scripts and loads nothing.
#include "report/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 560, HEIGHT = 280, LEFT = 64, RIGHT = 540, TOP = 16, BOTTOM = 232 }; // a chart, and its plot within it
enum { TICKS = 4, COLOURS = 6, LAYERS_LISTED = 8 };

static const char head[] =
    "<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>Quench report</title>\n<style>\n"
    ":root{color-scheme:light dark}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1180px;margin:2em auto;padding:0 1em}\n"
    "h2{margin-top:1.8em;border-top:1px solid #8885;padding-top:.8em;overflow-wrap:anywhere}\n"
    "table{border-collapse:collapse;width:100%}\n"
    "th,td{padding:.25em .6em;text-align:left;border-bottom:1px solid #8883;overflow-wrap:break-word}\n"
    "td:last-child{overflow-wrap:anywhere}td a{color:inherit}.wide{overflow-x:auto}\n"
    ".figure{text-align:right;font-variant-numeric:tabular-nums;white-space:nowrap}.bad{color:#d33}\n"
    ".charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(460px,100%),1fr));gap:1em 3em}\n"
    "figure{margin:0}figcaption{font-weight:600}figure td{font-size:13px;overflow-wrap:anywhere}\n"
    "summary{cursor:pointer;margin:.5em 0}svg{width:100%;max-width:560px}\n"
    "svg text{font-size:12px;fill:currentColor}svg line{stroke:#8884}\n"
    ".c0{fill:#3b7dd8}.c1{fill:#e8842c}.c2{fill:#2fa36b}.c3{fill:#b25fc9}.c4{fill:#c9a227}.c5{fill:#d9587a}\n"
    "</style>\n<h1>Quench report</h1>\n";

static const char *escaped(Text *page, const char *raw) {
    static const char special[] = "<>&\"'";
    if (!strpbrk(raw, special)) return raw;
    Text text = {.arena = page->arena};
    for (; *raw; raw++) text_printf(&text, strchr(special, *raw) ? "&#%d;" : "%c", *raw);
    return text.chars;
}

static const char *variant(Text *page, const Row *row) {
    const char *name = arena_printf(page->arena, "%s %s", row->precision, row->target);
    return escaped(page, name[1] ? name : "plan");
}

static void summary_row(Text *page, const bool *empty, const Row *row, int section) {
    text_printf(page, "<tr><td><a href='#model%d'>%s</a>", section, escaped(page, row->model));
    for (int i = 1; report_columns[i + 1].title; i++) {
        const Column *column = &report_columns[i];
        if (*row->failure && i == NAMING_COLUMNS) {
            text_printf(page, "<td class=bad colspan=9>%s", escaped(page, row->failure));
            break;
        }
        if (!empty[i])
            text_printf(page, "<td%s>%s", column->figure ? " class=figure" : "",
                        escaped(page, cell_text(page->arena, column, row)));
    }
    text_printf(page, "\n");
}

// The rows from `first` on that are of one model.
static Rows model_rows(Rows rows, int first) {
    Rows own = {.items = rows.items + first};
    while (first + own.count < rows.count && !strcmp(own.items[own.count].model, own.items[0].model)) own.count++;
    return own;
}

static void summary(Text *page, Rows rows) {
    LIST(bool) empty = {0};
    text_printf(page, "<div class=wide><table>\n<tr>");
    for (const Column *column = report_columns; column[1].title; column++) {
        LIST_PUSH(page->arena, empty, column != report_columns && column_is_empty(page->arena, column, rows));
        if (!empty.items[empty.count - 1])
            text_printf(page, "<th%s>%s", column->figure ? " class=figure" : "", column->title);
    }
    for (int first = 0; first < rows.count;) {
        Rows own = model_rows(rows, first);
        LIST_EACH (row, own) summary_row(page, empty.items, row, first);
        first += own.count;
    }
    text_printf(page,
                "</table></div>\n<p>Error is the RMS difference from the float output over that output's standard "
                "deviation. Speed-up is over the model's FP32 plan, or else its FP16 plan.\n");
}

// The end of an axis from 0 that holds `largest` and has round ticks.
static double axis_end(double largest) {
    if (!(largest > 1e-300 && largest < 1e300)) return 1;
    static const double steps[] = {1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10};
    double unit = pow(10, floor(log10(largest / TICKS)));
    int i = 0;
    while (i < COUNT_OF(steps) - 1 && steps[i] * unit * TICKS < largest) i++;
    return steps[i] * unit * TICKS;
}

static double height_of(double value, double end) { return BOTTOM - (BOTTOM - TOP) * fmin(value / end, 1); }

static void begin_chart(Text *page, const char *caption, const char *across, const char *up, double up_end) {
    text_printf(page, "<figure><figcaption>%s</figcaption>\n<svg viewBox='0 0 %d %d' role=img aria-label='%s'>\n",
                caption, WIDTH, HEIGHT, caption);
    for (int tick = 0; tick <= TICKS; tick++) {
        double y = height_of(tick, TICKS);
        text_printf(page,
                    "<line x1='%d' x2='%d' y1='%.1f' y2='%.1f'/><text x='%d' y='%.1f' text-anchor=end>%s</text>\n",
                    LEFT, RIGHT, y, y, LEFT - 6, y + 4, figure_text(page->arena, up_end * tick / TICKS));
    }
    text_printf(page, "<text x='%d' y='%d' text-anchor=middle>%s</text>\n", (LEFT + RIGHT) / 2, HEIGHT - 10, across);
    text_printf(page, "<text transform='translate(11,%d) rotate(-90)' text-anchor=middle>%s</text>\n",
                (TOP + BOTTOM) / 2, up);
}

static bool is_plotted(const Row *row) { return row->median_ms > 0 && row->error >= 0; }

// A label moves down until it is clear of those before it.
static double label_height(double x, double y, double (*placed)[2], int count) {
    enum { LABEL_WIDTH = 110, LINE = 13 };
    for (int i = 0; i < count; i++)
        if (fabs(placed[i][0] - x) < LABEL_WIDTH && fabs(placed[i][1] - y) < LINE) {
            y = placed[i][1] + LINE + 1;
            i = -1;
        }
    placed[count][0] = x;
    return placed[count][1] = y;
}

static void speed_against_error(Text *page, Rows rows) {
    double fastest = 0, worst = 0, (*placed)[2] = arena_alloc(page->arena, rows.count * sizeof *placed);
    LIST_EACH (row, rows)
        if (is_plotted(row)) {
            fastest = fmax(fastest, 1000 / row->median_ms);
            worst = fmax(worst, row->error);
        }
    if (fastest == 0) return;
    double up_end = axis_end(fastest * 1.05), across_end = axis_end(worst * 1.05);
    begin_chart(page, "Speed against error", "error", "runs a second", up_end);
    for (int tick = 0; tick <= TICKS; tick++)
        text_printf(page, "<text x='%d' y='%d' text-anchor=middle>%s</text>\n", LEFT + (RIGHT - LEFT) * tick / TICKS,
                    BOTTOM + 18, figure_text(page->arena, across_end * tick / TICKS));
    int count = 0;
    LIST_EACH (row, rows) {
        if (!is_plotted(row)) continue;
        double x = LEFT + (RIGHT - LEFT) * fmin(row->error / across_end, 1),
               y = height_of(1000 / row->median_ms, up_end);
        bool leftward = x > RIGHT - 120;
        text_printf(page, "<circle class=c%d cx='%.1f' cy='%.1f' r='6'><title>%s ms, error %s</title></circle>",
                    (int)(row - rows.items) % COLOURS, x, y, figure_text(page->arena, row->median_ms),
                    figure_text(page->arena, row->error));
        text_printf(page, "<text x='%.1f' y='%.1f' text-anchor=%s>%s</text>\n", x + (leftward ? -10 : 10),
                    label_height(x, y + 4, placed, count++), leftward ? "end" : "start", variant(page, row));
    }
    text_printf(page, "</svg></figure>\n");
}

static int compare_layers(const void *left, const void *right) {
    const LayerFigure *a = left, *b = right;
    return a->value == b->value ? strcmp(a->name, b->name) : (a->value < b->value) - (a->value > b->value);
}

// A bar a layer, then the largest by name.
static void by_layer(Text *page, LayerFigures layers, const char *caption, const char *order, const char *unit,
                     int colour) {
    if (!layers.count) return;
    LayerFigure *ranked = arena_copy(page->arena, layers.items, layers.count * sizeof(LayerFigure));
    qsort(ranked, layers.count, sizeof(LayerFigure), compare_layers);
    double end = axis_end(ranked[0].value), pitch = (double)(RIGHT - LEFT) / layers.count;
    begin_chart(page, caption, order, unit, end);
    for (int i = 0; i < layers.count; i++) {
        double y = height_of(layers.items[i].value, end);
        text_printf(page, "<rect class=c%d x='%.2f' y='%.1f' width='%.2f' height='%.1f'><title>%s: %s</title></rect>\n",
                    colour, LEFT + pitch * (i + 0.1), y, pitch * 0.8, BOTTOM - y, escaped(page, layers.items[i].name),
                    figure_text(page->arena, layers.items[i].value));
    }
    text_printf(page, "</svg><table>\n");
    for (int i = 0; i < MIN(layers.count, LAYERS_LISTED); i++)
        text_printf(page, "<tr><td>%s<td class=figure>%s\n", escaped(page, ranked[i].name),
                    figure_text(page->arena, ranked[i].value));
    text_printf(page, "</table></figure>\n");
}

static void model_section(Text *page, Rows rows, int section) {
    text_printf(page, "<h2 id=model%d>%s</h2>\n", section, escaped(page, rows.items[0].model));
    speed_against_error(page, rows);
    LIST_EACH (row, rows) {
        if (*row->failure)
            text_printf(page, "<p class=bad>%s: %s</p>\n", variant(page, row), escaped(page, row->failure));
        if (!row->times.count && !row->errors.count) continue;
        int colour = (int)(row - rows.items) % COLOURS;
        text_printf(page, "<details%s><summary>%s, by layer</summary><div class=charts>\n",
                    row->narrow_share > 0 || rows.count == 1 ? " open" : "", variant(page, row));
        by_layer(page, row->times, "Time by layer", "layers, as they run", "ms", colour);
        by_layer(page, row->errors, "Error by layer", "layers, worst first", "error", colour);
        text_printf(page, "</div></details>\n");
    }
}

void report_html(Text *page, Rows rows, Findings regressions) {
    text_printf(page, "%s", head);
    LIST_EACH (finding, regressions) text_printf(page, "<p class=bad>Regression: %s</p>\n", escaped(page, *finding));
    summary(page, rows);
    for (int first = 0; first < rows.count; first += model_rows(rows, first).count)
        model_section(page, model_rows(rows, first), first);
    text_printf(page, "</html>\n");
}
