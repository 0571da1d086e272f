// Parses a command line against a table of options.
#include "cli/options.h"
#include "base/words.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

Strings option_names(Arena *arena, const Option *option) {
    Strings names = {0};
    char *rest = arena_printf(arena, "%s %s", option->name, option->aliases ? option->aliases : "");
    for (char *name; (name = strtok_r(rest, " ", &rest));)
        LIST_PUSH(arena, names, arena_printf(arena, "%s%s", name[1] ? "--" : "-", name));
    return names;
}

static bool has_name(const Option *option, const char *name) {
    return !strcmp(option->name, name) || (option->aliases && is_listed(option->aliases, name, strlen(name)));
}

void options_add_new(Arena *arena, Options *options, const Option *table) {
    for (; table->name; table++) {
        Option row = *table;
        Text aliases = {.arena = arena};
        row.name = NULL;
        Strings names = option_names(arena, table);
        LIST_EACH (dashed, names) {
            const char *name = *dashed + strspn(*dashed, "-");
            bool is_new = true;
            LIST_EACH (option, *options) is_new &= !has_name(option, name);
            if (is_new && row.name) text_printf(&aliases, "%s ", name);
            if (is_new && !row.name) row.name = name;
        }
        row.aliases = aliases.chars;
        if (row.name) LIST_PUSH(arena, *options, row);
    }
}

static const Option *find_option(Arena *arena, const Option *options, const char *typed, Error *err) {
    Nearest nearest = {.typed = typed};
    for (const Option *option = options; option->name; option++) {
        Strings names = option_names(arena, option);
        LIST_EACH (name, names) {
            if (!strcmp(*name, typed)) return option;
            if (option->kind != OPTION_REFUSED && strlen(*name) > 2) nearest_offer(&nearest, *name);
        }
    }
    error_set(err, "unknown option %s", typed);
    if (nearest.best) error_hint(err, "%s", nearest.best);
    return NULL;
}

static bool check_range(const Option *option, const char *value, double number, Error *err) {
    if (number < option->low) return error_set(err, "%s is below the least, %lld", value, (long long)option->low);
    if (option->high && number > option->high)
        return error_set(err, "%s is above the most, %lld", value, (long long)option->high);
    return true;
}

static bool parse_integer(const Option *option, const char *value, Error *err) {
    char *end;
    errno = 0;
    int64_t number = *(int64_t *)option->target = strtoll(value, &end, 10);
    if (end == value || *end || errno) return error_set(err, "\"%s\" is not a whole number", value);
    return check_range(option, value, (double)number, err);
}

static bool parse_real(const Option *option, const char *value, Error *err) {
    char *end;
    double number = *(double *)option->target = strtod(value, &end);
    if (end == value || *end || isnan(number)) return error_set(err, "\"%s\" is not a number such as 0.5", value);
    return check_range(option, value, number, err);
}

// As in GNU tools, K and KiB are 1024 bytes and KB is 1000.
static bool parse_size(const Option *option, const char *value, Error *err) {
    static const char prefixes[] = "KMGT";
    char *unit;
    double number = strtod(value, &unit);
    bool valid = unit > value;
    unit += *unit == ' ';
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    const char *rest = unit + (prefix != NULL);
    bool decimal = !strcasecmp(rest, "B");
    if (prefix) number *= pow(decimal ? 1000 : 1024, (double)(prefix - prefixes + 1));
    valid &= !*rest || decimal || (prefix && !strcasecmp(rest, "iB"));
    if (!valid || !(number >= option->low && number < 0x1p63))
        return error_set(err, "\"%s\" is not a size such as 4096, 500M or 1.5GB", value);
    *(int64_t *)option->target = (int64_t)number;
    return true;
}

static bool check_needless(const Option *option, const char *value, Error *err) {
    bool has_choices = option->value && strpbrk(option->value, "|abcdefghijklmnopqrstuvwxyz");
    if (!has_choices || choice_parse(option->value, value, &(int){0}, err)) return true;
    error_set(err, "\"%s\" has no meaning here", value);
    return error_hint(err, "leave it out: %s", option->help);
}

static bool store_value(Arena *arena, const Option *option, const char *value, Error *err) {
    switch (option->kind) {
    case OPTION_FLAG: *(bool *)option->target = true; return true;
    case OPTION_TEXT:
    case OPTION_PATH: *(const char **)option->target = value; return true;
    case OPTION_LIST:
    case OPTION_PATHS: LIST_PUSH(arena, *(Strings *)option->target, value); return true;
    case OPTION_INTEGER: return parse_integer(option, value, err);
    case OPTION_SIZE: return parse_size(option, value, err);
    case OPTION_REAL: return parse_real(option, value, err);
    case OPTION_CHOICE: return choice_parse(option->value, value, option->target, err);
    case OPTION_CALL: return option->call(value, err);
    case OPTION_IGNORED: return check_needless(option, value, err);
    case OPTION_REFUSED: return true;
    }
    return true;
}

// A word such as "--fp16 --verbose" is a value.
static bool is_option(const char *word) {
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]) && word[1] != '.' &&
           strcspn(word, "= ") == strcspn(word, "=");
}

// Parses the option at words[*at], and leaves *at on the last word that it took.
static bool parse_option(Arena *arena, const Option *options, char **words, int *at, CommandLine *line, Error *err) {
    const char *word = words[*at], *equals = strchrnul(word, '='), *value = *equals ? equals + 1 : NULL;
    const char *typed = arena_printf(arena, "%.*s", (int)(equals - word), word);
    const Option *option = find_option(arena, options, typed, err);
    if (!option) return false;
    if (option->kind == OPTION_REFUSED) {
        error_set(err, "%s has no meaning here", typed);
        return error_hint(err, "leave it out: %s", option->help);
    }
    const char *next = words[*at + 1];
    if (!value && next && option->optional && is_listed(option->optional, next, strlen(next))) value = words[++*at];
    if (option->is_needless_alone && !value && (!next || is_option(next))) return true;
    if (value && !option->value && !option->optional && option->kind != OPTION_IGNORED)
        return error_set(err, "%s takes no value", typed);
    do {
        if (option->value && !value && words[*at + 1] && !is_option(words[*at + 1])) value = words[++*at];
        if (option->value && (!value || !*value)) return error_set(err, "%s needs a value: %s", typed, option->value);
        if (!store_value(arena, option, value, err)) return error_context(err, "%s", typed);
        LIST_PUSH(arena, line->given, (GivenOption){option, value});
        value = NULL;
    } while (option->kind == OPTION_PATHS && words[*at + 1] && !is_option(words[*at + 1]));
    return true;
}

bool options_parse(Arena *arena, const Option *options, int argc, char **argv, CommandLine *line, Error *err) {
    bool options_ended = false;
    for (int at = 1; at < argc; at++) {
        if (!options_ended && !strcmp(argv[at], "--"))
            options_ended = true;
        else if (options_ended || !is_option(argv[at]))
            LIST_PUSH(arena, line->operands, argv[at]);
        else if (!parse_option(arena, options, argv, &at, line, err))
            return false;
    }
    return true;
}
