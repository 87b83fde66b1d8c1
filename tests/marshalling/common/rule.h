/* Where a call can't take just any values, or does not reach the driver as it was made. A call with
 * no rule gets random arguments, and must arrive and return unchanged. rules.c has the list. */
#ifndef VGPU_TESTS_MARSHALLING_RULE_H
#define VGPU_TESTS_MARSHALLING_RULE_H

#include <stdint.h>

#include "tests/marshalling/common/reflection.h"

enum verb {
    /* For drawing values. */
    ONE_OF,       /* it is one of `values` */
    WITHIN,       /* it is from `values[0]` to `values[1]` */
    BOUNDED,      /* it is a size, or an offset, within device memory */
    NOT_BOTH,     /* it and the earlier sibling `text` are not both `values[0]` */
    ONLY_WHEN,    /* it is unused unless the sibling `text` is one of `values` */
    ABSENT,       /* this call does not use it */
    DEVICE_WHEN,  /* it is a device if the sibling `text` is one of `values` */
    PINNED,       /* this address is of pinned memory */
    NULLABLE,     /* this handle may be null */
    NEW,          /* the driver gives a new object or allocation here */
    MADE_BY,      /* it is a new one, from the function `text` */
    WRITTEN,      /* the driver writes this member of an input */
    SURVIVES,     /* this output is given on failure too */
    REQUIRED,     /* the driver would refuse a null pointer here, so vgpu may do so first */
    NOT_ALL_NULL, /* it needs at least one of its optional pointers */
    ELSEWHERE,    /* in the fixtures' own context, the stub has the answer */
    /* For comparing. These name the driver's facts. */
    ARRIVES_AS, /* the driver is called by the name `text` */
    MAY_POST,   /* though its class is not `posted`, its error may come with the next synchronize */
    FROM,       /* it is the program's `text`; where both end in `*`, those parts are the same */
    CONSTANT,   /* the program has no such fact, and the driver's is `values[0]` */
    UNCHECKED,  /* either side's fact has no counterpart */
};

/* `functions` and `paths` are patterns with `*`, separated by spaces. A function's older forms also
 * answer to `old:NAME`, every form over TLS to `tls:NAME`, and a member to `TYPE:member`. The first
 * rule that matches applies. */
struct rule {
    const char *functions, *paths;
    enum verb verb;
    const char *text;
    const long long *values;
    size_t value_count;
};

extern const struct rule RULES[];
extern const size_t RULE_COUNT;

/* Those of one form. */
struct rules {
    size_t count;
    const struct rule *at[128];
};

void rules_init(struct rules *rules, const struct form *form);

/* `member` is `TYPE:member`, or null. */
const struct rule *rules_find(const struct rules *rules, enum verb verb, const char *path,
                              const char *member);

bool rule_lists(const struct rule *rule, uint64_t value);

bool matches(const char *patterns, const char *text);

#endif
