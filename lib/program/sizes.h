// A stored program's symbolic integers. A constant is written as a number, and any other as [n], entry n of a table
// that lists the symbols first and then each expression after its operands.
#pragma once
#include "graph/dim.h"

#include <jansson.h>

typedef struct SizeTable {
    DimPool *pool;
    json_t *expressions; // when writing
    int *numbers;        // when writing: by id, its entry + 1
    Dim *entries;        // when reading
    int count;
} SizeTable;

// Adds the tables to the object `program`. Expressions join them as they are written.
void size_table_begin(SizeTable *table, Arena *arena, DimPool *pool, json_t *program);
json_t *size_to_json(SizeTable *table, Dim size); // a new reference

bool size_table_read(SizeTable *table, DimPool *pool, const json_t *program, Error *err); // into an empty pool
Dim size_from_json(const SizeTable *table, const json_t *json);                           // NULL when it is none
