/* Preloaded into a program that is run again, so that its crash says where it was. The machine may
 * have no debugger; `addr2line` on the same build turns the offsets into lines. */
#include <execinfo.h>
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

enum {
    FRAMES_MAX = 40
};

static void report(int number)
{
    static const char HEADING[] = "backtrace:\n";
    void *frames[FRAMES_MAX];
    int count = backtrace(frames, FRAMES_MAX); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
    /* The first two are this handler and the return from it. */
    if (count > 2 && write(STDERR_FILENO, HEADING, sizeof HEADING - 1) > 0)
        backtrace_symbols_fd(frames + 2, count - 2, STDERR_FILENO);
    raise(number);
}

__attribute__((constructor)) static void install(void)
{
    static const int FATAL[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    static char stack[1 << 16];
    struct sigaction action = {.sa_handler = report, .sa_flags = SA_ONSTACK | (int)SA_RESETHAND};
    backtrace((void *[1]){0}, 1); /* The first call loads a library, which a handler must not. */
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    for (size_t i = 0; i < sizeof FATAL / sizeof *FATAL; i++)
        sigaction(FATAL[i], &action, NULL);
}
