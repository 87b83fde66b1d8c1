#include "tests/e2e/harness/relay.h"

#include <unistd.h>

struct relay relay_start(const struct host *host, unsigned seed)
{
    struct process *process = process_start(
        WORDS(built("tests/e2e/faulty_relay"), strchr(host->address, ':') + 1, text("%u", seed)),
        NULL);
    process_await_output(process, "\n");
    return (struct relay){
        process, text("VGPU_HOST=127.0.0.1:%ld", strtol(read_text(process->out_path), NULL, 10))};
}

size_t relay_count(struct relay relay, const char *word)
{
    return count_occurrences(read_text(relay.process->out_path), word);
}

void relay_order(struct relay relay, char order)
{
    size_t done = relay_count(relay, "did ");
    cr_assert_eq(write(relay.process->input, &order, 1), 1);
    ASSERT_EVENTUALLY(relay_count(relay, "did ") > done);
}
