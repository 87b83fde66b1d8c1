/* Drives every served function through the stub, to a host with the recording driver.
 *
 *   marshalling_client [SEED [PATTERNS]]
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/marshalling/client/check.h"

/* The stub's own list, so that nothing that it serves can be missed. */
static const char *const SERVED[] = {
#define VGPU_SERVED(name) #name,
#include "proto/stub_functions.inc"
#undef VGPU_SERVED
};

uint64_t random_state = 1;
static unsigned failure_count;
static bool covered[COUNT_OF(SERVED)];

void fail(const char *subject, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("FAILED %s: ", subject);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
    failure_count++;
}

/* Its name may be followed by its arguments. */
void note_covered(const char *function)
{
    size_t length = strcspn(function, "(");
    for (size_t i = 0; i < COUNT_OF(SERVED); i++)
        covered[i] |= strncmp(SERVED[i], function, length) == 0 && !SERVED[i][length];
}

const struct form *form_of(const char *function)
{
    for (const struct form *form = FORMS; form < FORMS + FORM_COUNT; form++) {
        if (!form->is_old && !form->is_per_thread && strcmp(form->function, function) == 0)
            return form;
    }
    give_up("the headers have no %s", function);
}

static bool is_in_scenario(const char *function)
{
    for (size_t i = 0; i < SCENARIO_COUNT; i++) {
        if (matches(SCENARIOS[i].functions, function))
            return true;
    }
    return false;
}

static void drive_class(const char *class, const char *wanted)
{
    for (size_t i = 0; i < COUNT_OF(SERVED); i++) {
        if (matches(wanted, SERVED[i]) && !is_in_scenario(SERVED[i]) &&
            strcmp(form_of(SERVED[i])->class, class) == 0)
            drive(SERVED[i]);
    }
}

static void run_scenarios(const char *wanted)
{
    for (size_t s = 0; s < SCENARIO_COUNT; s++) {
        bool is_wanted = strcmp(wanted, "*") == 0;
        for (size_t i = 0; i < COUNT_OF(SERVED); i++)
            is_wanted |= matches(wanted, SERVED[i]) && matches(SCENARIOS[s].functions, SERVED[i]);
        cuCtxSetCurrent((CUcontext)fixture("CUcontext", 0)->client);
        if (is_wanted)
            SCENARIOS[s].run();
    }
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    random_state = argc > 1 ? strtoull(argv[1], NULL, 0) : random_state;
    const char *wanted = argc > 2 ? argv[2] : "*";
    printf("seed %" PRIu64 "\n", random_state);
    tape_open();
    fixtures_create();

    /* These go first, since graph memory and host nodes make some of them wait from then on. */
    drive_class("posted", wanted);
    drive_class("cached", wanted);
    drive_class("waited", wanted);
    run_scenarios(wanted);

    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(SERVED); i++) {
        count += covered[i];
        if (!covered[i] && matches(wanted, SERVED[i]))
            fail(SERVED[i], "it is served, and no scenario checks it");
    }
    printf("%s: %zu functions, %u trials\n", failure_count ? "FAILED" : "PASSED", count,
           trial_count);
    return failure_count ? EXIT_FAILURE : EXIT_SUCCESS;
}
