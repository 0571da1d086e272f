// Writes symbolic integers and shapes for people.
#include "graph/dim.h"

#include <inttypes.h>

static void print(Text *text, Dim a, bool enclose);

static void print_sum(Text *text, Dim a) {
    for (int i = 0; i < a->count; i++) {
        int64_t coefficient = a->coefficients[i];
        const char *sign = coefficient < 0 ? "-" : i ? "+" : "";
        uint64_t size = coefficient < 0 ? 0 - (uint64_t)coefficient : (uint64_t)coefficient;
        if (size == 1)
            text_printf(text, "%s", sign);
        else
            text_printf(text, "%s%" PRIu64 "*", sign, size);
        print(text, a->operands[i], size != 1);
    }
    if (a->value) text_printf(text, "%+" PRId64, a->value);
}

static void print(Text *text, Dim a, bool enclose) {
    enum { LONGEST = 400 };
    static const char *const opening[] = {[DIM_DIV] = "", [DIM_MIN] = "min(", [DIM_MAX] = "max(", [DIM_PRODUCT] = ""};
    static const char *const between[] = {[DIM_DIV] = "/", [DIM_MIN] = ",", [DIM_MAX] = ",", [DIM_PRODUCT] = "*"};
    enclose = enclose && (a->kind == DIM_SUM || a->kind == DIM_DIV);
    text_printf(text, "%s", enclose ? "(" : "");
    if (text->length > LONGEST)
        text_printf(text, "..");
    else if (a->kind == DIM_CONSTANT)
        text_printf(text, "%" PRId64, a->value);
    else if (a->kind == DIM_SYMBOL)
        text_printf(text, "%s", a->pool->symbols.items[a->value].name);
    else if (a->kind == DIM_AXIS)
        text_printf(text, "i%" PRId64, a->value);
    else if (a->kind == DIM_SUM)
        print_sum(text, a);
    else {
        bool call = *opening[a->kind];
        for (int i = 0; i < a->count; i++) {
            text_printf(text, "%s", i ? between[a->kind] : opening[a->kind]);
            print(text, a->operands[i], !call);
        }
        enclose |= call;
    }
    text_printf(text, "%s", enclose ? ")" : "");
}

const char *dim_text(Dim a) {
    Text text = {.arena = a->pool->arena};
    print(&text, a, false);
    return text.chars;
}

const char *shape_text(DimPool *pool, const Shape *shape) {
    Text text = {.arena = pool->arena};
    for (int axis = 0; axis < shape->rank; axis++) {
        text_printf(&text, "%s", axis ? "x" : "");
        print(&text, shape->dims[axis], true);
    }
    return shape->rank ? text.chars : "scalar";
}
