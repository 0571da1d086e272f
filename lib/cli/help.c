// Prints a tool's table of options as help, as a man page, or as bash completion.
#include "cli/help.h"

#include <string.h>

#ifndef QUENCH_VERSION
#define QUENCH_VERSION "unknown"
#endif

enum { PAGE_WIDTH = 100, HELP_COLUMN = 28 };

static bool is_foreign(const Option *option) {
    return option->kind == OPTION_IGNORED || option->kind == OPTION_REFUSED;
}

static const char *operands(const Tool *tool) {
    if (tool->gather) return "[MANIFEST..]";
    return strcmp(tool->input_key, "plan") ? "[MODEL..]" : "[PLAN..]";
}

static const char *const STANDARD_INPUT = "With no file named, manifests are read from standard input.";
static const char *const EXIT_STATUS = "0 when done, 1 when a model failed, 2 for wrong usage.";

// Such as "-o, --output FILE".
static const char *option_heading(Arena *arena, const Option *option) {
    Strings names = option_names(arena, option);
    Text text = {.arena = arena};
    LIST_EACH (name, names)
        if (strlen(*name) == 2 && name > names.items) text_printf(&text, "%s, ", *name);
    text_printf(&text, "%s", names.items[0]);
    if (option->value) text_printf(&text, " %s", option->value);
    return text.chars;
}

static const char *option_description(Arena *arena, const Option *option) {
    Strings names = option_names(arena, option);
    Text text = {.arena = arena};
    const char *effect = option->kind == OPTION_IGNORED   ? "accepted: "
                         : option->kind == OPTION_REFUSED ? "refused: "
                                                          : "";
    text_printf(&text, "%s%s", effect, option->help);
    int listed = 0;
    for (int i = 1; i < names.count; i++)
        if (strlen(names.items[i]) > 2) text_printf(&text, "%s%s", listed++ ? ", " : " (also ", names.items[i]);
    if (listed) text_printf(&text, ")");
    return text.chars;
}

// Fills lines from `indent`, where the cursor is, and keeps the text's own line breaks.
static void print_wrapped(const char *text, int indent) {
    for (int column = indent; *text;) {
        int spaces = (int)strspn(text, " "), letters = (int)strcspn(text + spaces, " \n");
        if (*text == '\n' || (column > indent && column + spaces + letters > PAGE_WIDTH)) {
            text += *text == '\n' ? 1 : spaces;
            if (*text) printf("\n%*s", indent, "");
            column = indent;
            continue;
        }
        column += printf("%.*s", spaces + letters, text);
        text += spaces + letters;
    }
    putchar('\n');
}

void help_print(Arena *arena, const Tool *tool, const Option *options) {
    printf("%s: %s\n\nUsage: %s [OPTION..] %s\n\n", tool->name, tool->summary, tool->name, operands(tool));
    if (tool->description) print_wrapped(tool->description, 0);
    printf("%s\n\nOptions:\n", STANDARD_INPUT);
    Text foreign = {.arena = arena};
    for (const Option *option = options; option->name; option++) {
        if (option->kind == OPTION_IGNORED) text_printf(&foreign, " --%s", option->name);
        if (is_foreign(option)) continue;
        int column = printf("  %s", option_heading(arena, option));
        if (column > HELP_COLUMN - 2) {
            putchar('\n');
            column = 0;
        }
        printf("%*s", HELP_COLUMN - column, "");
        print_wrapped(option_description(arena, option), HELP_COLUMN);
    }
    if (foreign.chars)
        print_wrapped(arena_printf(arena, "\nAccepted from other tools, with no effect:%s", foreign.chars), 0);
    if (tool->examples) printf("\nExamples:\n");
    for (const Example *example = tool->examples; example && example->command; example++)
        printf("  # %s\n  %s\n", example->purpose, example->command);
    printf("\nExit status: %s\n", EXIT_STATUS);
}

// Prints a request, then a line of text that roff takes literally.
static void print_roff(const char *request, const char *text) {
    printf("%s\n\\&", request);
    for (; *text; text++) {
        if (*text == '\n') {
            printf(text[1] == '\n' ? "\n.PP\n\\&" : "\n\\&");
            text += text[1] == '\n';
        } else if (strchr("-\\'", *text))
            printf("%s", *text == '-' ? "\\-" : *text == '\\' ? "\\e" : "\\(aq");
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_man_options(Arena *arena, const Option *options, bool foreign, const char *title) {
    for (const Option *option = options; option->name; option++) {
        if (is_foreign(option) != foreign) continue;
        if (title) printf(".SH %s\n", title);
        title = NULL;
        print_roff(".TP\n.B", option_heading(arena, option));
        print_roff(".", option_description(arena, option));
    }
}

void help_print_man_page(Arena *arena, const Tool *tool, const Option *options) {
    printf(".TH %s 1 \"\" \"Quench %s\"\n.nh\n.ad l\n", tool->name, QUENCH_VERSION);
    print_roff(".SH NAME", arena_printf(arena, "%s - %s", tool->name, tool->summary));
    print_roff(".SH SYNOPSIS", arena_printf(arena, "%s [OPTION..] %s", tool->name, operands(tool)));
    print_roff(".SH DESCRIPTION", tool->description ? tool->description : tool->summary);
    print_roff(".PP", STANDARD_INPUT);
    print_man_options(arena, options, false, "OPTIONS");
    print_man_options(arena, options, true, "OPTIONS OF OTHER TOOLS");
    if (tool->examples) printf(".SH EXAMPLES\n");
    for (const Example *example = tool->examples; example && example->command; example++) {
        print_roff(".TP", example->purpose);
        print_roff(".B", example->command);
    }
    print_roff(".SH EXIT STATUS", EXIT_STATUS);
    print_roff(".SH SEE ALSO", "The manual, in share/doc/quench under the prefix that holds this page.");
}

void help_print_completion(Arena *arena, const Tool *tool, const Option *options) {
    Text names = {.arena = arena};
    printf("_quench_%s() {\n    local words=\n    case $3 in\n", tool->name);
    for (const Option *option = options; option->name; option++) {
        if (is_foreign(option)) continue;
        text_printf(&names, " --%s", option->name);
        if (option->kind == OPTION_CHOICE) printf("    --%s) words='%s' ;;\n", option->name, option->value);
    }
    printf("    esac\n    [[ $2 != -* ]] || words='%s'\n", names.chars + 1);
    printf("    mapfile -t COMPREPLY < <(compgen -W \"${words//|/ }\" -- \"$2\")\n}\n");
    printf("complete -o default -F _quench_%s %s\n", tool->name, tool->name);
}

void help_print_version(const Tool *tool) { printf("%s (Quench) %s\n", tool->name, QUENCH_VERSION); }
