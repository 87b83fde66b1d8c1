#include "codec/base/arguments.h"

#include <criterion/criterion.h>
#include <string.h>

#define LINE(...) ((char *[]){"verb", __VA_ARGS__, NULL})

static const struct vgpu_setting FLAGS[] = {
    {.flag = "dir", .argument = "D", .is_required = true},
    {.flag = "model", .argument = "NAME", .may_be_empty = true},
    {.flag = "json"},
    {0},
};

static struct vgpu_arguments arguments;
static struct vgpu_error error;

Test(arguments, flags_and_operands_mix_and_the_last_value_wins)
{
    struct vgpu_syntax syntax = {.flags = FLAGS, .operands = {"FILE", "HOST"}};
    char **line = LINE("--dir=a", "f", "--json", "--dir", "b", "--model=x", "--model=", "--", "-h");
    cr_assert_eq(vgpu_arguments_parse(&arguments, &syntax, line, &error), VGPU_OK, "%s",
                 error.text);
    cr_assert_str_eq(vgpu_arguments_get(&arguments, "dir"), "b");
    cr_assert_str_eq(vgpu_arguments_get(&arguments, "model"), "x");
    cr_assert_str_eq(vgpu_arguments_get(&arguments, "json"), "");
    cr_assert_str_eq(arguments.operands[0], "f");
    cr_assert_str_eq(arguments.operands[1], "-h");
}

Test(arguments, a_command_keeps_its_own_flags)
{
    struct vgpu_syntax syntax = {.flags = FLAGS, .takes_command = true, .takes_prefixes = true};
    char **line = LINE("--di", "a", "program", "--json");
    cr_assert_eq(vgpu_arguments_parse(&arguments, &syntax, line, &error), VGPU_OK, "%s",
                 error.text);
    cr_assert_eq(arguments.command, line + 3);
    cr_assert_null(vgpu_arguments_get(&arguments, "json"));
}

Test(arguments, a_bad_line_names_its_fault)
{
    struct vgpu_syntax syntax = {.flags = FLAGS, .operands = {"FILE"}};
    const struct {
        char **line;
        const char *text;
    } cases[] = {
        {LINE("f", "--di=a"), "there is no flag --di=a"},
        {LINE("f", "--json=1"), "there is no flag --json=1"},
        {LINE("f", "-xy"), "there is no flag -xy"},
        {LINE("f", "--dir"), "--dir needs a value"},
        {LINE("f", "--dir="), "--dir needs a value"},
        {LINE("f", "g"), "\"g\" is not expected here"},
        {LINE("--dir=a"), "FILE is missing"},
        {LINE("f"), "--dir D is missing"},
    };
    for (size_t i = 0; i < VGPU_COUNT(cases); i++) {
        cr_expect_eq(vgpu_arguments_parse(&arguments, &syntax, cases[i].line, &error),
                     VGPU_INVALID);
        cr_expect_str_eq(error.text, cases[i].text);
    }
}
