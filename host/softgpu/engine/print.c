/* A kernel's printf and assert. Strings and arguments are read as the kernel would read them. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/softgpu/engine/atomic.h"
#include "host/softgpu/engine/machine.h"
#include "host/softgpu/engine/real.h"

enum {
    STRING_MAX = 1 << 20, /* also the greatest width and precision */
    FLAGS_MAX = 8,
};

struct printer {
    const struct soft_step *step;
    uint32_t lane;
    uint64_t next; /* the address of the next argument */
    unsigned taken;
    FILE *out;
    char *text;
    size_t size;
};

/* 0 after a fault. */
static uint64_t peek(const struct printer *printer, uint64_t address, unsigned bytes)
{
    const uint8_t *where = soft_locate(printer->step, printer->lane, address, bytes, false);
    return where ? soft_load(where, bytes) : 0;
}

/* At most `most` characters, for the caller to free. Null if out of memory. */
static char *read_string(const struct printer *printer, uint64_t address, size_t most)
{
    if (!address)
        return strdup("(null)");
    size_t size = 0;
    while (size < most && peek(printer, address + size, 1))
        size++;
    char *text = calloc(1, size + 1);
    for (size_t i = 0; text && i < size; i++)
        text[i] = (char)peek(printer, address + i, 1);
    return text;
}

static void copy_string(const struct printer *printer, uint64_t address)
{
    char *text = read_string(printer, address, STRING_MAX);
    if (text)
        fputs(text, printer->out);
    free(text);
}

static uint64_t take(struct printer *printer, unsigned bytes)
{
    printer->next = ptx_align(printer->next, bytes) + bytes;
    printer->taken++;
    return peek(printer, printer->next - bytes, bytes);
}

/* A width or a precision. */
static int parse_amount(struct printer *printer, const char **format)
{
    long amount = 0;
    if (**format == '*') {
        amount = (int32_t)take(printer, sizeof(int32_t));
        ++*format;
    } else if (isdigit((unsigned char)**format)) {
        amount = strtol(*format, (char **)format, 10);
    }
    return amount > STRING_MAX ? STRING_MAX : amount < -STRING_MAX ? -STRING_MAX : (int)amount;
}

struct conversion {
    char flags[FLAGS_MAX + 1];
    int width, precision;
    unsigned bits; /* of an integer */
    char type;
};

static uint64_t take_integer(struct printer *printer, const struct conversion *conversion)
{
    unsigned spare = 64 - conversion->bits;
    uint64_t top = take(printer, spare ? sizeof(uint32_t) : sizeof(uint64_t)) << spare;
    return strchr("di", conversion->type) ? (uint64_t)((int64_t)top >> spare) : top >> spare;
}

/* The format is put together here, from flags and a type that have been checked. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
static void convert(struct printer *printer, const struct conversion *conversion)
{
    char format[FLAGS_MAX + sizeof "%*.*lld"], type = conversion->type;
    int width = conversion->width, precision = conversion->precision;
    bool is_integer = strchr("diouxX", type);
    snprintf(format, sizeof format, "%%%s*.*%s%c", conversion->flags, is_integer ? "ll" : "", type);
    if (is_integer) {
        fprintf(printer->out, format, width, precision,
                (long long)take_integer(printer, conversion));
    } else if (type == 'c') {
        fprintf(printer->out, format, width, -1, (int)take(printer, sizeof(int)));
    } else if (type == 'p') {
        fprintf(printer->out, format, width, -1, soft_pointer(take(printer, sizeof(void *))));
    } else if (type == 's') {
        char *text = read_string(printer, take(printer, sizeof text),
                                 precision < 0 ? STRING_MAX : (size_t)precision);
        fprintf(printer->out, format, width, precision, text ? text : "");
        free(text);
    } else {
        fprintf(printer->out, format, width, precision,
                soft_as_double(take(printer, sizeof(double))));
    }
}
#pragma GCC diagnostic pop

/* Prints what starts at the percent sign, and returns the rest. Anything unknown stays text. */
static const char *print_conversion(struct printer *printer, const char *start)
{
    struct conversion conversion = {.precision = -1, .bits = 32};
    const char *format = start + 1;
    size_t flags = strspn(format, "#0- +");
    memcpy(conversion.flags, format, flags < FLAGS_MAX ? flags : FLAGS_MAX);
    format += flags;
    conversion.width = parse_amount(printer, &format);
    if (*format == '.') {
        format++;
        conversion.precision = parse_amount(printer, &format);
    }
    for (; *format && strchr("hlzjt", *format); format++)
        conversion.bits = *format != 'h' ? 64 : conversion.bits == 16 ? 8 : 16;
    conversion.type = *format;
    format += *format != '\0';
    if (conversion.type == '%')
        fputc('%', printer->out);
    else if (conversion.type && strchr("diouxXcpseEfFgGaA", conversion.type))
        convert(printer, &conversion);
    else
        fwrite(start, 1, (size_t)(format - start), printer->out);
    return format;
}

static bool printer_init(struct printer *printer, const struct soft_step *step, uint32_t lane)
{
    *printer = (struct printer){.step = step, .lane = lane};
    printer->out = open_memstream(&printer->text, &printer->size);
    return printer->out != NULL;
}

static void printer_fini(struct printer *printer, bool is_error)
{
    const struct soft_engine *engine = printer->step->engine;
    if (fclose(printer->out) == 0 && engine->fault == CUDA_SUCCESS)
        engine->launch->services->print(engine->launch->context, is_error, printer->text,
                                        printer->size);
    free(printer->text);
}

/* Gives the number of arguments, -1 for a null format and -2 for an internal error. */
uint64_t soft_printf(const struct soft_step *step, uint32_t lane, const uint64_t *arguments)
{
    struct printer printer;
    if (!arguments[0])
        return (uint64_t)-1;
    if (!printer_init(&printer, step, lane))
        return (uint64_t)-2;
    printer.next = arguments[1];
    char *format = read_string(&printer, arguments[0], STRING_MAX);
    for (const char *rest = format; rest && *rest;) {
        if (*rest == '%')
            rest = print_conversion(&printer, rest);
        else
            fputc(*rest++, printer.out);
    }
    uint64_t result = format ? printer.taken : (uint64_t)-2;
    free(format);
    printer_fini(&printer, false);
    return result;
}

/* The arguments are the expression, the file, the line and the function. */
uint64_t soft_print_assertion(const struct soft_step *step, uint32_t lane,
                              const uint64_t *arguments)
{
    struct printer printer;
    if (!printer_init(&printer, step, lane))
        return 0;
    const uint32_t *block = step->block->id;
    uint32_t thread[3];
    soft_thread_id(step, lane, thread);
    copy_string(&printer, arguments[1]);
    fprintf(printer.out, ":%u: ", (uint32_t)arguments[2]);
    copy_string(&printer, arguments[3]);
    fprintf(printer.out, ": block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `", block[0], block[1],
            block[2], thread[0], thread[1], thread[2]);
    copy_string(&printer, arguments[0]);
    fputs("` failed.\n", printer.out);
    printer_fini(&printer, true);
    return 0;
}
