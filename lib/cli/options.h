// Command-line options, written once as a table that drives parsing, --help, man pages and completion.
//
//     static const Option options[] = {
//         FLAG_OPTION("int8", &settings.int8, "quantize to INT8"),
//         TEXT_OPTION("max-shapes", &settings.max_shapes, "SHAPES", "the largest inputs", .aliases = "maxShapes"),
//         REFUSED_OPTION("useDLACore", "plans run on the GPU or the CPU"),
//         {0}};
//
// A target keeps the value that it starts with unless the option is given, as --name=value or --name value.
#pragma once
#include "base/arena.h"

#include <stdint.h>

typedef enum OptionKind {
    OPTION_FLAG,    // bool
    OPTION_TEXT,    // const char *
    OPTION_PATH,    // const char *: a file to read, which no output may then overwrite
    OPTION_LIST,    // Strings: one value each time that it is given
    OPTION_PATHS,   // Strings: every word up to the next option
    OPTION_INTEGER, // int64_t, from `low` to `high` (when `high` is not 0)
    OPTION_SIZE,    // int64_t bytes, such as 4096, 500M or 1.5GiB
    OPTION_REAL,    // double, from `low`; "inf" is allowed
    OPTION_CHOICE,  // int or enum: the place of the value in `value`, which lists them as "max|entropy|mse"
    OPTION_CALL,    // `call` is given the value, or NULL when `value` is NULL
    // Another tool's option that asks for nothing new; `help` says why. It needs a value if `value` is set, and is
    // refused for one that is not among the choices there, if there are any.
    OPTION_IGNORED,
    OPTION_REFUSED, // another tool's option with no meaning here: an error whose hint is `help`
} OptionKind;

typedef struct Option {
    OptionKind kind;
    const char *name; // without dashes
    void *target;
    const char *value;      // what the help calls its value
    const char *help;       // a phrase in lower case, with the default
    const char *aliases;    // other names, separated by spaces; one letter takes one dash
    const char *optional;   // without `value`: the words, separated by spaces, that are its value if they follow it
    bool is_needless_alone; // with no value it is another tool's flag, which asks for nothing new
    int64_t low, high;
    bool (*call)(const char *value, Error *err);
} Option;

#define OPTION_ROW(kind_, Type, name_, target_, value_, ...)                                                           \
    { .kind = (kind_), .name = (name_), .target = 1 ? (target_) : (Type *)0, .value = (value_), .help = __VA_ARGS__ }
// The last arguments are the help, then any of .aliases, .optional, .low and .high.
#define FLAG_OPTION(name, target, ...) OPTION_ROW(OPTION_FLAG, bool, name, target, NULL, __VA_ARGS__)
#define TEXT_OPTION(name, target, ...) OPTION_ROW(OPTION_TEXT, const char *, name, target, __VA_ARGS__)
#define PATH_OPTION(name, target, ...) OPTION_ROW(OPTION_PATH, const char *, name, target, __VA_ARGS__)
#define LIST_OPTION(name, target, ...) OPTION_ROW(OPTION_LIST, Strings, name, target, __VA_ARGS__)
#define PATHS_OPTION(name, target, ...) OPTION_ROW(OPTION_PATHS, Strings, name, target, __VA_ARGS__)
#define INTEGER_OPTION(name, target, ...) OPTION_ROW(OPTION_INTEGER, int64_t, name, target, __VA_ARGS__)
#define SIZE_OPTION(name, target, ...) OPTION_ROW(OPTION_SIZE, int64_t, name, target, __VA_ARGS__)
#define REAL_OPTION(name, target, ...) OPTION_ROW(OPTION_REAL, double, name, target, __VA_ARGS__)
#define CHOICE_OPTION(name, target, ...) OPTION_ROW(OPTION_CHOICE, void, name, target, __VA_ARGS__)
#define CALL_OPTION(name, call_, ...) OPTION_ROW(OPTION_CALL, void, name, NULL, __VA_ARGS__, .call = (call_))
#define IGNORED_OPTION(name, ...) OPTION_ROW(OPTION_IGNORED, void, name, NULL, __VA_ARGS__)
#define REFUSED_OPTION(name, ...) OPTION_ROW(OPTION_REFUSED, void, name, NULL, NULL, __VA_ARGS__)

typedef struct GivenOption {
    const Option *option;
    const char *value; // NULL for a flag
} GivenOption;

typedef struct CommandLine {
    LIST(GivenOption) given;
    Strings operands;
} CommandLine;

// `options` ends with a row that has no name. A mistyped option's error suggests the nearest one.
bool options_parse(Arena *arena, const Option *options, int argc, char **argv, CommandLine *line, Error *err);
// Adds the rows of a table to a list, without the names that it has already.
typedef LIST(Option) Options;
void options_add_new(Arena *arena, Options *options, const Option *table);
Strings option_names(Arena *arena, const Option *option); // as they are typed, dashes included; its own name first
