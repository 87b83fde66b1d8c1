#include <criterion/criterion.h>
#include <string.h>

#include "codec/base/config_editor.h"

Test(editor, a_setting_changes_in_place_and_the_rest_stays)
{
    static const struct vgpu_setting HOST = {"host", .variable = "VGPU_HOST"};
    static const char *const CASES[][2] = {
        {"", "host = b\n"},
        {"log = info", "log = info\nhost = b\n"},
        {"# host = a\r\n", "# host = a\r\nhost = b\r\n"},
        {"\xef\xbb\xbf"
         "HOST:a\r\n",
         "\xef\xbb\xbf"
         "host = b\r\n"},
        {"[client]\r  VGPU_HOST = \"a\" ; old\rlog = info",
         "[client]\r  host = b ; old\rlog = info"},
        {"host = # none yet\n", "host = b # none yet\n"},
        {"host=\nnonsense\nhost = a#1\nhosts = c\n", "host = b\nnonsense\nhost = b\nhosts = c\n"},
        {"\u00a0host\u00a0=\u00a0a\n", "\u00a0host = b\n"},
    };
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        struct vgpu_config_editor editor = {.path = "a.conf", .text = strdup(CASES[i][0])};
        vgpu_config_editor_set(&editor, &HOST, "b");
        cr_expect_str_eq(editor.text, CASES[i][1], "case %zu: %s", i, editor.text);
        vgpu_config_editor_fini(&editor);
    }
}
