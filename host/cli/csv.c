#include "host/cli/csv.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* A spreadsheet takes what starts with a sign for a formula, even a full-width one, and what starts
 * with a digit for a number or a date, quoted or not. So it does `true` and `MAR1`. */
static bool would_change(const char *text)
{
    unsigned char first = (unsigned char)*text;
    bool is_letter = (first | 0x20) >= 'a' && (first | 0x20) <= 'z';
    if (!is_letter)
        return first && (first < 0x80 || first == 0xef);
    size_t letters = strcspn(text, "0123456789 -./");
    const char *const MONTHS[] = {"january",   "february", "march",    "april",
                                  "may",       "june",     "july",     "august",
                                  "september", "october",  "november", "december"};
    for (size_t i = 0; letters >= 3 && text[letters] && i < sizeof MONTHS / sizeof *MONTHS; i++) {
        if (strncasecmp(text, MONTHS[i], letters) == 0)
            return !text[letters + strspn(text + letters, "0123456789 -./")];
    }
    return strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0;
}

static void print_text(const char *text, bool is_date)
{
    fputs(!is_date && would_change(text) ? "\"'" : "\"", stdout);
    for (; *text; text++)
        printf(*text == '"' ? "\"%c" : "%c", *text);
    putchar('"');
}

void csv_print(const char *columns, const json_t *rows)
{
    for (; *columns; columns++) {
        if (*columns != ' ')
            putchar(*columns);
    }
    fputs("\r\n", stdout);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *key, *separator = "";
        json_t *value;
        json_object_foreach (json_array_get(rows, i), key, value) {
            fputs(separator, stdout);
            separator = ",";
            if (json_is_string(value))
                print_text(json_string_value(value), strcmp(key, "day") == 0);
            else if (json_is_number(value))
                printf("%.15g", json_number_value(value));
        }
        fputs("\r\n", stdout);
    }
}
