#include "host/cli/csv.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>

#define BETWEEN_WORDS "0123456789 -./,:"

static bool is_calendar_word(const char *word, size_t length)
{
    static const char *const WORDS[] = {
        "january",   "february",  "march",   "april",    "may",      "june",   "july",
        "august",    "september", "october", "november", "december", "monday", "tuesday",
        "wednesday", "thursday",  "friday",  "saturday", "sunday",   "am",     "pm"};
    for (size_t i = 0; i < sizeof WORDS / sizeof *WORDS; i++) {
        if ((length >= 3 || length == strlen(WORDS[i])) && strncasecmp(word, WORDS[i], length) == 0)
            return true;
    }
    return false;
}

/* Such as `MAR1` or `Monday, May 4, 2026`. */
static bool is_like_a_date(const char *text)
{
    for (const char *word = text; *word; word += strspn(word, BETWEEN_WORDS)) {
        size_t length = strcspn(word, BETWEEN_WORDS);
        if (!is_calendar_word(word, length))
            return false;
        word += length;
    }
    return strpbrk(text, "0123456789");
}

/* A spreadsheet takes what starts with a sign for a formula, and what starts with a digit or its
 * locale's currency for a number or a date, quoted or not. In UTF-8, 0xc2 and 0xe2 begin the
 * currencies and other signs, and 0xef the full-width forms. */
static bool would_change(const char *text)
{
    unsigned char first = (unsigned char)*text;
    bool is_letter = (first | 0x20) >= 'a' && (first | 0x20) <= 'z';
    if (!is_letter)
        return first && (first < 0x80 || first == 0xc2 || first == 0xe2 || first == 0xef);
    return is_like_a_date(text) || strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0;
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
