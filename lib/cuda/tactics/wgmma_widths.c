// Writes the lists of registers that inline PTX needs for each width of wgmma.
#include "cuda/tactics/wgmma_widths.h"

enum { WIDEST = 256, OTHER_OPERANDS = 6 };

static void emit_sums(Text *text, int width) {
    text_printf(text, "#define SUM_NAMES_%d \"%%0", width);
    for (int i = 1; i < width / 2; i++) text_printf(text, ", %%%d", i);
    text_printf(text, "\"\n#define SUM_LIST_%d(c) c(d[0])", width);
    for (int i = 1; i < width / 2; i++) text_printf(text, ", c(d[%d])", i);
    text_printf(text, "\n");
}

// Each width's FORM is given the numbers of the operands that follow its sums.
void wgmma_widths_emit(Source *source, const int *widths, int count) {
    Text forms = {.arena = source->site->arena};
    bool seen[WIDEST + 1] = {true};
    for (const int *width = widths; width < widths + count; seen[*width++] = true) {
        if (seen[*width]) continue;
        emit_sums(&source->definitions, *width);
        text_printf(&forms, " FORM(%d,", *width);
        for (int i = 0; i < OTHER_OPERANDS; i++) text_printf(&forms, " %d,", *width / 2 + i);
        text_printf(&forms, " __VA_ARGS__)");
    }
    text_printf(&source->definitions, "#define WGMMA_WIDTHS(FORM, ...)%s\n", forms.chars);
}
