// Parses the text of an asm statement and steps through it.
#include "emulator.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_LOCALS = 32 };

typedef struct Assembly {
    LIST(Statement) statements;
    LIST(const char *) locals;
} Assembly;

typedef struct Parser {
    const char *at;
    Assembly *assembly;
    const EmulatedOperand *operands;
} Parser;

static Arena arena;

static const char *const special_names[] = {"%laneid",          "%warpid",           "%cluster_ctarank",
                                            "%cluster_ctaid.x", "%cluster_nctarank", "%clusterid.x",
                                            "%nclusterid.x",    "%dynamic_smem_size"};

static uint64_t special_register(int index) {
    unsigned rank = self->block->rank, width = running->cluster.x;
    const uint64_t values[] = {self->number % WARP_SIZE,
                               self->number / WARP_SIZE,
                               rank,
                               rank % width,
                               volume(running->cluster),
                               self->place.block.x / width,
                               running->grid.x / width,
                               running->shared_bytes};
    return values[index];
}

static uint64_t read_operand(const EmulatedOperand *operand) {
    return operand->bytes == 4 ? packed_word(operand->address, 4) : packed_word(operand->address, operand->bytes);
}

static uint64_t read_term(const Call *call, const Term *term) {
    uint64_t value = term->number;
    if (term->kind == TERM_OPERAND) value += read_operand(&call->operands[term->index]);
    if (term->kind == TERM_LOCAL) value += call->locals[term->index];
    if (term->kind == TERM_SPECIAL) value += special_register(term->index);
    return term->negated ? !value : value;
}

static const Term *term_at(const Call *call, int argument, int element) {
    if (argument >= argument_count(call) || element >= element_count(call, argument)) fail("an argument is missing");
    return &call->statement->terms.items[call->statement->starts.items[argument] + element];
}

uint64_t get(const Call *call, int argument, int element) { return read_term(call, term_at(call, argument, element)); }

void put(const Call *call, int argument, int element, uint64_t value) {
    const Term *term = term_at(call, argument, element);
    if (term->kind == TERM_LOCAL) call->locals[term->index] = value;
    if (term->kind == TERM_OPERAND)
        memcpy(call->operands[term->index].address, &value, MIN(call->operands[term->index].bytes, sizeof value));
}

void *operand_address(const Call *call, int argument, int element) {
    const Term *term = term_at(call, argument, element);
    if (term->kind != TERM_OPERAND) fail("accumulators must be operands of the asm statement");
    return call->operands[term->index].address;
}

static bool accept(Parser *parser, const char *characters) {
    while (isspace((unsigned char)*parser->at)) parser->at++;
    if (!*parser->at || !strchr(characters, *parser->at)) return false;
    parser->at++;
    return true;
}

static const char *read_word(Parser *parser) {
    accept(parser, "");
    const char *start = parser->at;
    while (isalnum((unsigned char)*parser->at) || (*parser->at && strchr("_.%$=", *parser->at)) ||
           !strncmp(parser->at, "::", 2))
        parser->at += *parser->at == ':' ? 2 : 1;
    if (parser->at == start) fail("cannot parse PTX at \"%.40s\"", start);
    return arena_printf(&arena, "%.*s", (int)(parser->at - start), start);
}

static int find_name(const char *const *names, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (!strcmp(names[i], name)) return i;
    fail("unknown PTX register %s", name);
}

static uint64_t parse_number(const char *word) {
    if (word[0] == '0' && word[1] && strchr("fFdD", word[1])) return strtoull(word + 2, NULL, 16);
    return strchr(word, '.') ? encode_real((Type){KIND_FLOAT, 32, 1}, strtod(word, NULL)) : strtoull(word, NULL, 0);
}

static Term parse_term(Parser *parser) {
    Term term = {.negated = accept(parser, "!")};
    bool minus = accept(parser, "-");
    const char *word = read_word(parser);
    if (isdigit((unsigned char)word[0]))
        term.number = minus ? 0 - parse_number(word) : parse_number(word);
    else if (word[0] == '%' && isdigit((unsigned char)word[1])) {
        term.kind = TERM_OPERAND;
        term.index = (int)strtol(word + 1, NULL, 10);
    } else if (word[0] == '%') {
        term.kind = TERM_SPECIAL;
        term.index = find_name(special_names, COUNT_OF(special_names), word + (word[1] == '%'));
    } else if (strcmp(word, "_") != 0) {
        term.kind = TERM_LOCAL;
        term.index = find_name(parser->assembly->locals.items, parser->assembly->locals.count, word);
    }
    if (accept(parser, "+")) {
        Term offset = parse_term(parser);
        term.number += read_term(&(Call){.operands = parser->operands}, &offset);
    }
    return term;
}

static void parse_argument(Parser *parser, Statement *statement) {
    if (accept(parser, "[{")) {
        do parse_argument(parser, statement);
        while (accept(parser, ","));
        accept(parser, "]}");
        return;
    }
    do LIST_PUSH(&arena, statement->terms, parse_term(parser));
    while (accept(parser, "|"));
}

static void parse_type(Statement *statement, const char *word) {
    static const struct {
        const char *prefix;
        TypeKind kind;
        int bits; // 0 when they follow the prefix
    } types[] = {{"e4m3", KIND_E4M3, 8}, {"e5m2", KIND_E5M2, 8},  {"pred", KIND_UNSIGNED, 1}, {"bf", KIND_BFLOAT, 0},
                 {"f", KIND_FLOAT, 0},   {"b", KIND_UNSIGNED, 0}, {"u", KIND_UNSIGNED, 0},    {"s", KIND_SIGNED, 0}};
    for (int i = 0; i < COUNT_OF(types); i++) {
        char *rest = (char *)word + strlen(types[i].prefix);
        if (strncmp(word, types[i].prefix, rest - word) != 0) continue;
        int bits = types[i].bits ? types[i].bits : (int)strtol(rest, &rest, 10);
        if (bits) LIST_PUSH(&arena, statement->types, (Type){types[i].kind, bits, *rest == 'x' ? 2 : 1});
        return;
    }
}

// Operands within an opcode are constants, such as a wgmma's width.
static const char *expand_opcode(const Parser *parser, const char *word) {
    const char *mark = strchr(word, '%');
    if (!mark) return word;
    char *rest;
    int value = (int)read_operand(&parser->operands[strtol(mark + 1, &rest, 10)]);
    return expand_opcode(parser, arena_printf(&arena, "%.*s%d%s", (int)(mark - word), word, value, rest));
}

static void parse_opcode(Statement *statement) {
    static const Opcode *const tables[] = {tensor_opcodes, matrix_opcodes, barrier_opcodes,
                                           warp_opcodes,   memory_opcodes, arithmetic_opcodes};
    const char *opcode = statement->opcode;
    for (const char *part = opcode; *part; part += strspn(part, ".:")) {
        size_t length = strcspn(part, ".:");
        LIST_PUSH(&arena, statement->words, packed_word(part, length));
        parse_type(statement, part);
        part += length;
    }
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Opcode *row = tables[i]; row->prefix; row++) {
            size_t length = strlen(row->prefix);
            if (strncmp(opcode, row->prefix, length) != 0 || (opcode[length] && opcode[length] != '.')) continue;
            statement->run = row->run;
            statement->variant = row->variant;
            return;
        }
    fail("no table in tests/emulator has the PTX instruction %s", opcode);
}

static void parse_declaration(Parser *parser) {
    do {
        const char *word = read_word(parser);
        if (word[0] != '.') LIST_PUSH(&arena, parser->assembly->locals, word);
        accept(parser, ",");
    } while (!accept(parser, ";"));
    if (parser->assembly->locals.count > MAX_LOCALS) fail("an asm statement declares too many registers");
}

static void parse_statement(Parser *parser) {
    Statement statement = {.guard = accept(parser, "@") ? parse_term(parser) : (Term){.number = 1}};
    const char *word = statement.opcode = read_word(parser);
    if (!strncmp(word, ".reg", 4)) {
        parse_declaration(parser);
        return;
    }
    if (accept(parser, ":"))
        statement.label = word;
    else if (!strncmp(word, "bra", 3))
        statement.target = read_word(parser);
    else {
        statement.opcode = expand_opcode(parser, word);
        parse_opcode(&statement);
        LIST_PUSH(&arena, statement.starts, 0);
        while (!accept(parser, ";")) {
            parse_argument(parser, &statement);
            LIST_PUSH(&arena, statement.starts, statement.terms.count);
            accept(parser, ",");
        }
    }
    LIST_PUSH(&arena, parser->assembly->statements, statement);
}

static Assembly *parse(const char *text, const EmulatedOperand *operands) {
    Parser parser = {text, NEW(&arena, Assembly), operands};
    for (;;) {
        while (accept(&parser, "{};")) continue;
        if (!*parser.at) return parser.assembly;
        parse_statement(&parser);
    }
}

static Statement *find_label(const Assembly *assembly, const char *label) {
    LIST_EACH (statement, assembly->statements)
        if (statement->label && !strcmp(statement->label, label)) return statement;
    fail("unknown PTX label %s", label);
}

void emulated_asm(EmulatedSite *site, const EmulatedOperand *operands) {
    if (!site->parsed) site->parsed = parse(site->text, operands);
    uint64_t locals[MAX_LOCALS];
    LIST_EACH (statement, site->parsed->statements) {
        Call call = {statement, operands, locals};
        if (!read_term(&call, &statement->guard)) continue;
        self->doing = statement->opcode;
        self->polling = self->polling && !strncmp(statement->opcode, "vote", 4);
        if (statement->target)
            statement = find_label(site->parsed, statement->target);
        else if (statement->run)
            statement->run(&call);
    }
}
