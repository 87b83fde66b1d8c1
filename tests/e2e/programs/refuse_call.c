/* refuse_call NAME ERRNO COMMAND...: runs it under a seccomp filter that fails that system call. */
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (count > 3 && filter &&
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(strtoul(words[2], NULL, 10)),
                         seccomp_syscall_resolve_name(words[1]), 0) == 0 &&
        seccomp_load(filter) == 0)
        execv(words[3], words + 3);
    perror("refuse_call");
    return 1;
}
