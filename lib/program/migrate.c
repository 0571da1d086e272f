// Turns a program of version 1 into one of version 2. Nothing else knows of version 1, and this file knows only the two
// stored forms, so that no change to the structs can change what an old plan means.
#include "program/migrate.h"

#include "base/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define JSON_EACH(item, object, key)                                                                                   \
    for (size_t item##_at = 0; ((item) = json_array_get(json_object_get(object, key), item##_at)); item##_at++)

static json_int_t number(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static json_int_t item_number(const json_t *object, const char *key, size_t at) {
    return json_integer_value(json_array_get(json_object_get(object, key), at));
}

static bool says(const json_t *object, const char *key, const char *word) {
    return !strcmp(record_text(object, key) ?: "", word);
}

static void name_argument(json_t *argument) {
    static const char *const kinds[] = {"i32", "i64", "divisor", "f32", "address", "tensor_map"};
    static const char *const memories[] = {"workspace", "counters", "fault"}; // buffers -1, -2 and -3
    json_int_t kind = number(argument, "kind"), buffer = number(argument, "buffer");
    if (kind >= 0 && kind < COUNT_OF(kinds)) record_set_text(argument, "kind", kinds[kind]);
    if (buffer >= 0 || buffer < -COUNT_OF(memories)) return;
    record_set_text(argument, "memory", memories[-1 - buffer]);
    json_object_del(argument, "buffer");
}

// Only a product with a norm had blocks that wait for each other: those of a row of tiles. Its name has their size.
static json_int_t tiles_that_meet(const json_t *kernel, const json_t *variant) {
    static const char prefix[] = "wgmma +norm ";
    const char *name = record_text(variant, "name") ?: "";
    const char *columns = strncmp(name, prefix, strlen(prefix)) ? NULL : strchr(name, 'x');
    long tile_columns = columns ? strtol(columns + 1, NULL, 10) : 0;
    size_t rank = json_array_size(json_object_get(kernel, "space"));
    return tile_columns > 0 ? (int)item_number(kernel, "space", rank - 1) / tile_columns : 0;
}

static void migrate_launches(json_t *program, json_t *kernel) {
    json_t *variant, *launch, *argument;
    JSON_EACH (variant, json_object_get(kernel, "gpu"), "variants") {
        json_int_t tiles = tiles_that_meet(kernel, variant);
        JSON_EACH (launch, variant, "launches") {
            JSON_EACH (argument, launch, "arguments") name_argument(argument);
            if (tiles <= 1) continue;
            json_object_set_new(launch, "resident_blocks",
                                json_integer(tiles * (int)item_number(launch, "cluster", 0)));
            json_object_set_new(program, "requires", json_pack("[s]", "resident_blocks"));
        }
    }
}

// Whether an operand of an instruction is an element of a buffer in the set `holders`, cast or chosen.
static bool holds_input(const json_t *kernel, const json_t *user, size_t operand, const json_t *holders, int depth) {
    enum { DEEPEST = 6 };
    const json_t *instruction = json_array_get(json_object_get(kernel, "body"), item_number(user, "of", operand));
    if (says(instruction, "do", "load")) return json_is_true(json_array_get(holders, number(instruction, "buffer")));
    if (!says(instruction, "do", "scalar") || depth == DEEPEST) return false;
    if (says(instruction, "scalar", "CAST")) return holds_input(kernel, instruction, 0, holders, depth + 1);
    return says(instruction, "scalar", "WHERE") && (holds_input(kernel, instruction, 1, holders, depth + 1) ||
                                                    holds_input(kernel, instruction, 2, holders, depth + 1));
}

// The bodies are about to go, and they alone tell the length of the shortest table that an input indexes.
static void note_index_limit(const json_t *program, json_t *input) {
    json_t *holders = json_array(), *buffer, *kernel, *instruction;
    json_int_t shortest = 0;
    JSON_EACH (buffer, program, "buffers") json_array_append_new(holders, json_false());
    json_array_set_new(holders, number(input, "buffer"), json_true());
    JSON_EACH (kernel, program, "kernels") {
        JSON_EACH (instruction, kernel, "body") {
            json_int_t limit = number(instruction, "limit");
            bool stores = says(instruction, "do", "store");
            if (!(stores || limit > 0) || !holds_input(kernel, instruction, 0, holders, 0)) continue;
            if (stores)
                json_array_set_new(holders, number(instruction, "buffer"), json_true());
            else if (!shortest || limit < shortest)
                shortest = limit;
        }
    }
    if (shortest) json_object_set_new(input, "index_limit", json_integer(shortest));
    json_decref(holders);
}

static void replace_body(json_t *kernel) {
    json_t *traffic = json_array(), *instruction;
    JSON_EACH (instruction, kernel, "body") {
        if (!says(instruction, "do", "load") && !says(instruction, "do", "gather") && !says(instruction, "do", "store"))
            continue;
        json_array_append_new(traffic, json_pack("{sO sO* sO* sO*}", "do", json_object_get(instruction, "do"), "type",
                                                 json_object_get(instruction, "type"), "buffer",
                                                 json_object_get(instruction, "buffer"), "axes",
                                                 json_object_get(instruction, "axes")));
    }
    json_object_del(kernel, "body");
    json_object_set_new(kernel, "traffic", traffic);
}

// A kernel that wrote over its input named one buffer for both, which still means the same, and so needs no alias.
// The steps pass on whatever jansson gives them, which it allows, so only errno tells that an allocation failed.
bool program_migrate(json_t *program, int version) {
    json_t *input, *kernel;
    if (version > 1 || !number(program, "sm")) return true;
    errno = 0;
    JSON_EACH (input, program, "inputs") note_index_limit(program, input);
    JSON_EACH (kernel, program, "kernels") {
        migrate_launches(program, kernel);
        replace_body(kernel);
    }
    return errno != ENOMEM;
}
