/* The client's parts. It has one thread, and goes on after a failure so as to name them all. */
#ifndef VGPU_TESTS_MARSHALLING_CHECK_H
#define VGPU_TESTS_MARSHALLING_CHECK_H

#include "tests/marshalling/common/walk.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* main.c */

extern uint64_t random_state;

__attribute__((format(printf, 2, 3))) void fail(const char *subject, const char *format, ...);
void note_covered(const char *function);

/* The newest form that is not per thread. */
const struct form *form_of(const char *function);

/* trial.c: one call with random arguments, whose facts are compared with the driver's. */

struct trial {
    const struct form *form;
    struct style style;
    uint64_t nulls;             /* a bit for each parameter */
    CUresult result;            /* for the driver to return */
    bool may_be_refused;        /* then only the result is checked */
    const struct handle *given; /* for its first handle of that type */
    bool skips_probe;
    bool is_repeat; /* the stub may answer it from its cache */
    /* What came of it. */
    struct handle made;
};

extern unsigned trial_count;

bool trial_run(struct trial *trial);

/* All the trials of every form of a function. */
void drive(const char *function);

/* The driver is to record its next `count` calls of `function`, and to return `result`. */
void record_next(const char *function, unsigned count, CUresult result);

/* Waits for posted calls, and returns their error. */
CUresult record_finish(void);

/* compare.c */

struct comparison {
    const struct form *form;
    const struct rules *rules;
    enum direction phase;
    uint64_t default_stream; /* the driver's value for a stream that the program did not name */
    struct handle made;      /* the first that was new */
};

bool compare(struct comparison *comparison, const struct facts *client, const struct facts *driver);

/* fixtures.c */

void fixtures_create(void);

/* The `index`th fixture of a type. */
const struct handle *fixture(const char *type, size_t index);

void handle_learn(const struct handle *handle);

/* A new object or address, from a trial of `function`; zeros if that failed. */
struct handle make_with(const char *function);
const char *maker_of(const char *type);

/* Whether a later call that is given a new handle reaches the driver with the driver's own. */
bool handle_probe(const struct handle *handle);

/* The driver's value for the per-thread stream of a context among the fixtures. */
uint64_t thread_stream_in(uint64_t driver_context);

/* scenarios.c; scenario.h has their tools */

/* `functions` are not driven but by the scenario. */
struct scenario {
    const char *functions;
    void (*run)(void);
};

extern const struct scenario SCENARIOS[];
extern const size_t SCENARIO_COUNT;

#endif
