/* A new release that passes its trial as GOOD_HOST, and then has to take over as BAD_HOST. With
 * neither, it hangs. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words)
{
    (void)count;
    const char *handover = getenv("VGPU_HANDOVER");
    const char *program =
        getenv(handover && strncmp(handover, "try", 3) == 0 ? "GOOD_HOST" : "BAD_HOST");
    if (program)
        execv(program, words);
    else
        pause();
    return EXIT_FAILURE;
}
