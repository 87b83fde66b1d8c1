/* Each test's own folder, home and environment, and memory that lasts until the test ends. Declare
 * a suite with SANDBOXED_SUITE. Nothing in the harness is for use by several threads. */
#ifndef VGPU_TESTS_E2E_SANDBOX_H
#define VGPU_TESTS_E2E_SANDBOX_H

#include <criterion/criterion.h>
#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "codec/base/clock.h"
#include "codec/base/status.h"

#define SANDBOXED_SUITE(name) TestSuite(name, .init = sandbox_init, .fini = sandbox_fini)

/* A list of strings that ends with null. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* How long anything may take before the test calls it a hang. */
#define PATIENCE (60 * VGPU_SECOND)

#define ASSERT_EVENTUALLY(condition)                                                               \
    for (int64_t deadline_ = vgpu_now() + PATIENCE; !(condition); pause_briefly())                 \
    cr_assert(vgpu_now() < deadline_, "this never came true: %s", #condition)

#define ASSERT_CONTAINS(whole, part)                                                               \
    cr_assert(strstr((whole), (part)), "\"%s\" is not in:\n%s", (part), (whole))

/* Criterion's own skip prints nothing, and leaves out the suite's clean-up. */
#define SKIP(reason)                                                                               \
    do {                                                                                           \
        sandbox_fini();                                                                            \
        fprintf(stderr, "SKIPPED %s::%s: %s\n", criterion_current_test->category,                  \
                criterion_current_test->name, reason);                                             \
        cr_skip_test();                                                                            \
    } while (0)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

/* With TEST_STRICT=N, every software device is as strict as it can be, with N hardware queues. */
void sandbox_init(void);
void sandbox_fini(void);

/* Leaves out the strictness that renames a device, or that a host warns of. */
void keep_usual_words(void);

/* Returns `object`, and calls `release` on it when the test ends, last one first. */
void *keep(void *object, void (*release)(void *));

VGPU_PRINTF(1, 2) const char *text(const char *format, ...);

/* Paths in the test's folder, and in the build's, such as built("bin/vgpu"). */
const char *scratch(const char *name);
const char *built(const char *name);

const char *read_text(const char *path);
void write_text(const char *path, const char *contents);
bool exists(const char *path);
size_t count_entries(const char *folder);
size_t count_occurrences(const char *whole, const char *part);

json_t *parse_json(const char *source);

/* An object's member, which must have that type. */
const char *json_text(const json_t *object, const char *key);
long long json_number(const json_t *object, const char *key);

/* From a variable with which a user asks for a longer run, or another seed. */
unsigned long test_amount(const char *variable, unsigned long fallback);

void pause_briefly(void);

#endif
