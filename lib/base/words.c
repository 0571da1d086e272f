// Edit distance between names, and sizes in words.
#include "base/words.h"

#include <ctype.h>
#include <string.h>

enum { COMPARED_LETTERS = 64 };

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b) || (strchr("-_", a) && strchr("-_", b));
}

// Insertions, deletions, replacements and swaps of neighbours, with case ignored.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    int cost[COMPARED_LETTERS + 1][COMPARED_LETTERS + 1];
    for (int i = 0; i <= a_length; i++) cost[i][0] = i;
    for (int j = 0; j <= b_length; j++) cost[0][j] = j;
    for (int i = 1; i <= a_length; i++) {
        for (int j = 1; j <= b_length; j++) {
            int replaced = cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);
            cost[i][j] = MIN(replaced, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_length][b_length];
}

// Long names, such as those of nodes, differ most at their ends.
static const char *tail(const char *name) {
    size_t length = strlen(name);
    return name + length - MIN(length, COMPARED_LETTERS);
}

void nearest_offer(Nearest *nearest, const char *candidate) {
    const char *a = tail(nearest->typed), *b = tail(candidate);
    int a_length = (int)strlen(a), b_length = (int)strlen(b);
    int distance = edit_distance(a, a_length, b, b_length);
    bool is_part = MIN(a_length, b_length) >= 3 && (strcasestr(a, b) || strcasestr(b, a));
    if (distance > MAX(a_length, b_length) / 3 && !is_part) return;
    if (nearest->best && distance >= nearest->distance) return;
    nearest->best = candidate;
    nearest->distance = distance;
}

const char *bytes_text(Arena *arena, int64_t bytes) {
    static const char *const units[] = {"kB", "MB", "GB", "TB"};
    if (bytes < 1000) return arena_printf(arena, "%lld B", (long long)bytes);
    double size = bytes / 1e3;
    int unit = 0;
    for (; size >= 999.95 && unit < COUNT_OF(units) - 1; unit++) size /= 1e3;
    return arena_printf(arena, "%.1f %s", size, units[unit]);
}

char *printable_text(Arena *arena, const char *text) {
    char *copy = arena_printf(arena, "%s", text);
    for (unsigned char *letter = (unsigned char *)copy; *letter; letter++) {
        if (iscntrl(*letter) && *letter != '\n' && *letter != '\t') *letter = '?';
        if (letter[0] == 0xc2 && (letter[1] & 0xe0) == 0x80) letter[0] = letter[1] = '?'; // U+0080 to U+009F
    }
    return copy;
}

bool is_listed(const char *list, const char *word, size_t length) {
    for (size_t listed; *list; list += listed + strspn(list + listed, " "))
        if ((listed = strcspn(list, " ")) == length && !strncasecmp(list, word, length)) return true;
    return false;
}

bool choice_parse(const char *choices, const char *value, int *chosen, Error *err) {
    const char *choice = choices;
    for (int place = 0; *choice; place++) {
        size_t length = strcspn(choice, "|");
        if (length == strlen(value) && !strncasecmp(choice, value, length)) {
            *chosen = place;
            return true;
        }
        choice += length + (choice[length] == '|');
    }
    return error_set(err, "\"%s\" is none of %s", value, choices);
}
