// A tool's help, man page and bash completion, all written from its table of options.
#pragma once
#include "cli/tool.h"

// `options` is the tool's table with the common options added.
void help_print(Arena *arena, const Tool *tool, const Option *options);
void help_print_man_page(Arena *arena, const Tool *tool, const Option *options);
void help_print_completion(Arena *arena, const Tool *tool, const Option *options);
void help_print_version(const Tool *tool);
