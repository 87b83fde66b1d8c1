#include "host/cli/table.h"

#include <stdarg.h>
#include <string.h>

#include "codec/base/text.h"
#include "host/cli/ask.h"

enum {
    COLUMN_MAX = 16,
    CELL_BYTES = 512,
};

struct table table_create(const char *headings)
{
    struct table table = {json_array(), json_array()};
    for (size_t size; *headings; headings += size + (headings[size] == ' ')) {
        size = strcspn(headings, " ");
        json_array_append_new(table.headings, json_stringn(headings, size));
        table_add(&table, "%.*s", (int)size - (*headings == '>'), headings + (*headings == '>'));
    }
    return table;
}

void table_add(struct table *table, const char *format, ...)
{
    char text[CELL_BYTES], clean[CELL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    vgpu_text_clean(clean, sizeof clean, text);
    json_array_append_new(table->cells, json_string(clean));
}

static const char *string_at(const json_t *array, size_t index)
{
    const char *text = json_string_value(json_array_get(array, index));
    return text ? text : "";
}

static void print_row(const struct table *table, size_t row, const int *widths, size_t columns)
{
    char line[COLUMN_MAX * (CELL_BYTES + 2)] = "";
    size_t count = json_array_size(table->headings), size = 0;
    for (size_t i = 0; i < count && i < COLUMN_MAX; i++) {
        bool is_number = *string_at(table->headings, i) == '>';
        size += (size_t)snprintf(line + size, sizeof line - size, "%*s  ",
                                 is_number ? widths[i] : -widths[i],
                                 string_at(table->cells, row * count + i));
    }
    if (columns && size > columns)
        size = columns;
    while (size && (line[size - 1] == ' ' || (line[size] & 0xc0) == 0x80))
        size--;
    printf("%.*s\n", (int)size, line);
}

void table_print(struct table *table, size_t rows, size_t columns)
{
    size_t count = json_array_size(table->headings), cells = json_array_size(table->cells);
    int widths[COLUMN_MAX] = {0};
    for (size_t i = 0; count && i < cells; i++) {
        int width = (int)strlen(string_at(table->cells, i));
        if (i % count < COLUMN_MAX && width > widths[i % count])
            widths[i % count] = width;
    }
    for (size_t row = 0; count && row < cells / count && (!rows || row < rows); row++)
        print_row(table, row, widths, columns);
    json_decref(table->headings);
    json_decref(table->cells);
}

struct words size_text(const json_t *bytes)
{
    struct words words = {"-"};
    if (json_is_integer(bytes))
        vgpu_text_size((uint64_t)json_integer_value(bytes), words.text);
    return words;
}

struct words duration_text(const json_t *seconds)
{
    struct words words = {"-"};
    long long all = json_integer_value(seconds);
    long long minutes = all / 60, hours = minutes / 60, days = hours / 24;
    if (days)
        snprintf(words.text, sizeof words.text, "%lldd%02lldh", days, hours % 24);
    else if (hours)
        snprintf(words.text, sizeof words.text, "%lldh%02lldm", hours, minutes % 60);
    else if (minutes)
        snprintf(words.text, sizeof words.text, "%lldm%02llds", minutes, all % 60);
    else if (json_is_integer(seconds))
        snprintf(words.text, sizeof words.text, "%llds", all);
    return words;
}

struct words usage_text(const json_t *used, const json_t *limit)
{
    struct words words = size_text(used);
    size_t size = strlen(words.text);
    if (json_is_integer(limit))
        snprintf(words.text + size, sizeof words.text - size, " / %.24s", size_text(limit).text);
    return words;
}

void table_add_number(struct table *table, const json_t *number)
{
    if (json_is_integer(number))
        table_add(table, "%lld", json_integer_value(number));
    else
        table_add(table, "-");
}

struct words seconds_text(const json_t *seconds)
{
    struct words words = {"-"};
    if (json_is_real(seconds))
        snprintf(words.text, sizeof words.text, "%.2fs", json_real_value(seconds));
    return words;
}

struct words state_text(const json_t *session)
{
    struct words words;
    if (number_of(session, "place"))
        snprintf(words.text, sizeof words.text, "%s (%lld)", text_of(session, "state"),
                 number_of(session, "place"));
    else
        snprintf(words.text, sizeof words.text, "%s%s", text_of(session, "state"),
                 strcmp(text_of(session, "kind"), "nvml") == 0 ? " (NVML)" : "");
    return words;
}
