/* Rounding, on seeded random values against the CPU's own, and on every half-precision value. */
#include <fenv.h>
#include <math.h>
#include <stdio.h>

#include "tests/unit/softgpu/snippet.h"

enum {
    SAMPLES = 4096,
    FINITE_HALVES = 0x7c00,
};

TestSuite(rounding, .init = start_for_snippets, .timeout = 120);

static const struct {
    const char *name;
    int mode;
} MODES[] = {{"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}};

static const char *const FORMS[][2] = {
    {"add", "f32 d32, a32, b32"},      {"div", "f32 d32, a32, b32"}, {"sqrt", "f32 d32, a32"},
    {"fma", "f32 d32, a32, b32, c32"}, {"cvt", "f32.f64 d32, a64"},  {"cvt", "f32.s64 d32, a64"},
};

union value {
    uint64_t bits;
    float single;
    double twice;
};

static uint64_t bits_of(float single)
{
    union value value = {0};
    value.single = single;
    return isnan(single) ? 0x7fffffff : value.bits;
}

static uint64_t on_the_cpu(size_t form, int mode, const struct sample *sample)
{
    volatile union value a = {sample->a}, b = {sample->b}, c = {sample->c};
    fesetround(mode);
    volatile float results[] = {a.single + b.single, a.single / b.single,
                                sqrtf(a.single),     fmaf(a.single, b.single, c.single),
                                (float)a.twice,      (float)(int64_t)a.bits};
    fesetround(FE_TONEAREST);
    return bits_of(results[form]);
}

Test(rounding, single_precision_agrees_with_the_cpu)
{
    static struct sample samples[SAMPLES];
    uint64_t seed = 0x5eed;
    for (size_t i = 0; i < SAMPLES; i++) {
        samples[i] = (struct sample){next_random(&seed), next_random(&seed), next_random(&seed), 0};
        if (i % 4) /* as a double, near the range of a float */
            samples[i].a = (samples[i].a & 0x800fffffffffffff) | (860 + next_random(&seed) % 300)
                                                                     << 52;
    }
    for (size_t i = 0; i < VGPU_COUNT(FORMS) * VGPU_COUNT(MODES); i++) {
        size_t form = i / VGPU_COUNT(MODES), mode = i % VGPU_COUNT(MODES);
        char code[64];
        snprintf(code, sizeof code, "%s.%s.%s", FORMS[form][0], MODES[mode].name, FORMS[form][1]);
        OK(run_snippet(code, samples, SAMPLES));
        const struct sample *sample = samples;
        while (sample < samples + SAMPLES - 1 &&
               sample->d == on_the_cpu(form, MODES[mode].mode, sample))
            sample++;
        cr_expect_eq(sample->d, on_the_cpu(form, MODES[mode].mode, sample), "%s, sample %td", code,
                     sample - samples);
    }
}

static float half_value(unsigned bits)
{
    int exponent = (int)bits >> 10;
    return exponent ? ldexpf(1 + (float)(bits & 1023) / 1024, exponent - 15)
                    : ldexpf((float)bits, -24);
}

Test(rounding, every_half_widens_exactly_and_every_tie_goes_to_even)
{
    static struct sample samples[FINITE_HALVES];
    for (unsigned half = 0; half < FINITE_HALVES; half++) {
        float tie = (half_value(half) + half_value(half + 1)) / 2;
        samples[half] = (struct sample){half, bits_of(tie), bits_of(nextafterf(tie, 0)), 0};
    }
    OK(run_snippet("cvt.f32.f16 t32, a16; cvt.rn.f16x2.f32 a32, b32, c32; mov.b64 d64, {a32, t32}",
                   samples, FINITE_HALVES));
    unsigned wrong = 0;
    for (uint64_t half = 0; half < FINITE_HALVES; half++)
        wrong += samples[half].d !=
                 (bits_of(half_value((unsigned)half)) << 32 | (half + half % 2) << 16 | half);
    cr_expect_eq(wrong, 0);
}
