/* The manual pages, in roff, from the tables that drive the program. */
#include <string.h>

#include "host/cli/command.h"
#include "host/daemon/config/tenant_config.h"

/* As one line of text. Words between back quotes are bold. */
static void line(const char *text)
{
    bool is_bold = false;
    fputs("\\&", stdout);
    for (; *text; text++) {
        if (*text == '`')
            fputs((is_bold = !is_bold) ? "\\fB" : "\\fR", stdout);
        else if (*text == '-' || *text == '\\')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(*text);
    }
    putchar('\n');
}

static void item(const char *prefix, const char *name, const char *joint, const char *argument,
                 const char *help)
{
    char head[128];
    snprintf(head, sizeof head, "`%s%s`%s%s", prefix, name, argument ? joint : "",
             argument ? argument : "");
    puts(".TP");
    line(head);
    line(help);
}

static void describe(const struct command *command)
{
    printf(".SS \"%s %s\"\n", command->name,
           command->syntax.operands[0] ? command->syntax.operands[0] : "");
    line(command->summary);
    const struct vgpu_setting *flags[VGPU_FLAG_MAX];
    for (size_t i = 0, count = vgpu_syntax_list_flags(&command->syntax, flags); i < count; i++) {
        item("--", flags[i]->flag, " ", flags[i]->argument, flags[i]->help);
        if (flags[i]->is_required)
            line("(required)");
    }
    puts(".PP\n.EX");
    line(command->example);
    puts(".EE");
}

static void print_commands(void)
{
    puts(".TH VGPU\\-HOST 1 \"\" \"vgpu " VGPU_VERSION "\"\n.SH NAME\n"
         "vgpu\\-host \\- share this machine's GPUs among tenants\n.SH SYNOPSIS");
    line("`vgpu-host` COMMAND [FLAG]...");
    puts(".SH DESCRIPTION");
    line(
        "`vgpu-host serve` runs CUDA calls for programs on other machines or in containers, and "
        "holds "
        "each tenant to its limits. The other commands prepare its folder, or ask the running host "
        "through a socket in that folder, which only the host's user and root can open.");
    puts(".SH COMMANDS");
    for (const struct command *const *command = commands; *command; command++)
        describe(*command);
    puts(".SH SIGNALS");
    item("", "SIGTERM", ", ", "SIGINT", "End every session, and exit");
    item("", "SIGHUP", "", NULL, "Read the certificates and the tenants' files again");
    puts(".SH \"EXIT STATUS\"");
    line("0 for success, 1 for failure, and 2 for a bad command line.");
    puts(".SH \"SEE ALSO\"");
    line("`vgpu-host.conf`(5), `vgpu`(1)");
}

static void print_table(const struct vgpu_setting *table)
{
    VGPU_SETTINGS_FOREACH (setting, table) {
        if (!setting->fallback)
            continue;
        char text[256];
        snprintf(text, sizeof text, "%s. The default is `%s`.", setting->help, setting->fallback);
        item("", setting->key, " = ", setting->argument, text);
    }
}

static void print_settings(void)
{
    puts(".TH VGPU\\-HOST.CONF 5 \"\" \"vgpu " VGPU_VERSION "\"\n.SH NAME\n"
         "vgpu\\-host.conf \\- the settings of a vgpu host and of its tenants\n.SH DESCRIPTION");
    line("These are INI files. Names may be in any case, and # or ; starts a comment. Sizes take a "
         "unit: 2Gi and 2 GiB count in powers of 1024, and 2G and 1.5GB in powers of 1000.");
    puts(".SH \"THE HOST\"");
    line("`vgpu-host.conf` in the host's folder is read when the host starts. Its heading is "
         "[host].");
    print_table(vgpu_host_settings);
    puts(".SH TENANTS");
    line(
        "`tenants/`NAME`.conf` declares the tenant whose certificates have the common name NAME. "
        "Its "
        "heading is [tenant]. A running host takes up a change within a second, and keeps the last "
        "good settings if the file is bad. Each host applies the limits by itself.");
    print_table(vgpu_tenant_settings);
    puts(".SH \"SEE ALSO\"");
    line("`vgpu-host`(1)");
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    (void)error;
    if (vgpu_arguments_get(arguments, "settings"))
        print_settings();
    else
        print_commands();
    return VGPU_OK;
}

static const struct vgpu_setting FLAGS[] = {
    {.flag = "settings", .help = "The page about the files, vgpu-host.conf(5)"},
    {0},
};

const struct command command_manual = {
    .name = "manual",
    .summary = "Print the manual page",
    .example = "vgpu-host manual | man -l -",
    .syntax.flags = FLAGS,
    .run = run,
};
