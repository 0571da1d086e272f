// Stores symbolic integers. An expression is [kind, value, operands.., a sum's coefficients..]; an axis has its extent.
#include "program/sizes.h"

#include "base/json.h"

#include <string.h>

// A kernel's offsets are built on its values' sizes and indices, and so nest deeper than those.
enum { MAX_SIZE_HEIGHT = 4 * MAX_DIM_HEIGHT, MAX_SIZE_OPERANDS = 1 << 16 };

static const char *const kind_names[] = {[DIM_AXIS] = "axis", [DIM_DIV] = "div",         [DIM_MIN] = "min",
                                         [DIM_MAX] = "max",   [DIM_PRODUCT] = "product", [DIM_SUM] = "sum"};

void size_table_begin(SizeTable *table, Arena *arena, DimPool *pool, json_t *program) {
    *table = (SizeTable){pool, json_array(), NEW_ARRAY(arena, int, pool->nodes.count), .count = 0};
    json_t *symbols = json_array();
    LIST_EACH (symbol, pool->symbols) {
        table->numbers[symbol->dim->id] = ++table->count;
        json_array_append_new(symbols,
                              json_pack("{sosIsIsI}", "name", json_text(symbol->name), "low", (json_int_t)symbol->low,
                                        "typical", (json_int_t)symbol->typical, "high", (json_int_t)symbol->high));
    }
    json_object_set_new(program, "symbols", symbols);
    json_object_set_new(program, "expressions", table->expressions);
}

json_t *size_to_json(SizeTable *table, Dim size) {
    if (dim_is_constant(size)) return json_integer(size->value);
    if (!table->numbers[size->id]) {
        json_t *entry = json_pack("[sI]", kind_names[size->kind], (json_int_t)size->value);
        if (size->kind == DIM_AXIS) json_array_append_new(entry, size_to_json(table, size->extent));
        for (int i = 0; i < size->count; i++) json_array_append_new(entry, size_to_json(table, size->operands[i]));
        for (int i = 0; size->kind == DIM_SUM && i < size->count; i++)
            json_array_append_new(entry, json_integer(size->coefficients[i]));
        json_array_append_new(table->expressions, entry);
        table->numbers[size->id] = ++table->count;
    }
    return json_pack("[i]", table->numbers[size->id] - 1);
}

// The entry that [n] names, or -1.
static int entry_named(const SizeTable *table, const json_t *json) {
    const json_t *number = json_array_get(json, 0);
    bool valid =
        json_is_integer(number) && json_integer_value(number) >= 0 && json_integer_value(number) < table->count;
    return valid ? (int)json_integer_value(number) : -1;
}

Dim size_from_json(const SizeTable *table, const json_t *json) {
    if (json_is_integer(json)) return dim_int(table->pool, json_integer_value(json));
    int entry = entry_named(table, json);
    return entry < 0 ? NULL : table->entries[entry];
}

static Dim read_symbol(const SizeTable *table, json_t *json) {
    const char *name;
    json_int_t low, typical, high;
    if (json_unpack(json, "{sssIsIsI!}", "name", &name, "low", &low, "typical", &typical, "high", &high) || low > high)
        return NULL;
    return dim_symbol(table->pool, name, low, typical, high);
}

static bool is_well_formed(const struct DimNode *node) {
    if (node->kind == DIM_AXIS)
        return node->count == 1 && node->value >= 0 && node->value < MAX_RANK && !node->operands[0]->axes;
    if (node->kind != DIM_PRODUCT && node->kind != DIM_SUM) return node->count == 2;
    for (int i = 0; i < node->count; i++)
        if (node->operands[i]->kind == DIM_SUM || node->operands[i]->kind == node->kind) return false;
    return node->count >= 1;
}

static Dim read_expression(const SizeTable *table, const json_t *json) {
    const char *name = json_string_value(json_array_get(json, 0));
    struct DimNode node = {DIM_AXIS, .value = json_integer_value(json_array_get(json, 1))};
    while (name && node.kind <= DIM_SUM && strcmp(name, kind_names[node.kind]) != 0) node.kind++;
    if (!name || node.kind > DIM_SUM || json_array_size(json) < 3 || json_array_size(json) > MAX_SIZE_OPERANDS)
        return NULL;
    node.count = ((int)json_array_size(json) - 2) / (node.kind == DIM_SUM ? 2 : 1);
    node.operands = NEW_ARRAY(table->pool->arena, Dim, node.count);
    node.coefficients = NEW_ARRAY(table->pool->arena, int64_t, node.count);
    for (int i = 0; i < node.count; i++) {
        node.operands[i] = size_from_json(table, json_array_get(json, 2 + i));
        node.coefficients[i] = json_integer_value(json_array_get(json, 2 + node.count + i));
        if (!node.operands[i] || node.operands[i]->height >= MAX_SIZE_HEIGHT) return NULL;
    }
    if (!is_well_formed(&node)) return NULL;
    if (node.kind == DIM_AXIS) node = (struct DimNode){DIM_AXIS, .value = node.value, .extent = node.operands[0]};
    return dim_intern(table->pool, &node);
}

bool size_table_read(SizeTable *table, DimPool *pool, const json_t *program, Error *err) {
    const json_t *symbols = json_object_get(program, "symbols"), *expressions = json_object_get(program, "expressions");
    size_t symbol_count = json_array_size(symbols), total = symbol_count + json_array_size(expressions);
    *table = (SizeTable){pool, .entries = NEW_ARRAY(pool->arena, Dim, total)};
    for (size_t i = 0; i < total; i++, table->count++) {
        table->entries[i] = i < symbol_count ? read_symbol(table, json_array_get(symbols, i))
                                             : read_expression(table, json_array_get(expressions, i - symbol_count));
        if (!table->entries[i]) return error_set(err, "size number %zu is malformed", i);
    }
    return true;
}
