/* floors [--quick] NAME: what two processes on this machine achieve with no vgpu between them.
 * Prints microseconds for a round trip, and GB/s for a stream. */
#include <openssl/ssl.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/programs/loopback.h"
#include "tests/bench/programs/timing.h"

enum {
    SHORT_MESSAGE = 64,
    LONG_MESSAGE = 64 * MIB,
    TLS_BUFFER = 256 * KIB,
};

/* Each counter has its own pair of cache lines, as a ring's two ends would. */
static struct counters {
    alignas(128) atomic_ulong asked;
    alignas(128) atomic_ulong answered;
} * counters;

static BIO *connection;
static BIO *gatherer; /* holds TLS records until a message is whole */
static char *message;
static size_t request_size;

/* Returns 0 in the new process, which never outlives this one. */
static pid_t partner_create(void)
{
    pid_t partner = fork();
    if (partner < 0)
        fail("can't start a second process");
    if (partner == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return partner;
}

static void partner_destroy(pid_t partner)
{
    kill(partner, SIGKILL);
    waitpid(partner, NULL, 0);
}

static void ask_through_memory(void)
{
    static unsigned long turn;
    atomic_store_explicit(&counters->asked, ++turn, memory_order_release);
    while (atomic_load_explicit(&counters->answered, memory_order_acquire) != turn)
        continue;
}

static _Noreturn void answer_through_memory(void)
{
    for (unsigned long turn = 1;; turn++) {
        while (atomic_load_explicit(&counters->asked, memory_order_acquire) != turn)
            continue;
        atomic_store_explicit(&counters->answered, turn, memory_order_release);
    }
}

/* Two spinning processes that shared a core would measure the scheduler's time slice. */
static void keep_to_core(int rank)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &cores) && rank-- == 0) {
            CPU_ZERO(&cores);
            CPU_SET(core, &cores);
            sched_setaffinity(0, sizeof cores, &cores);
            return;
        }
    }
}

static double time_memory(void)
{
    counters =
        mmap(NULL, sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (counters == MAP_FAILED)
        fail("can't map shared memory");
    pid_t partner = partner_create();
    keep_to_core(partner == 0 ? 0 : 1);
    if (partner == 0)
        answer_through_memory();
    double seconds = seconds_each(ask_through_memory, NULL);
    partner_destroy(partner);
    return seconds;
}

/* The client checks no certificate, so any will do. */
static bool certify(SSL_CTX *context)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    bool done = key && certificate && X509_set_pubkey(certificate, key) &&
                X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
                X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) &&
                X509_sign(certificate, key, EVP_sha256()) &&
                SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return done;
}

/* Many records share a system call in both directions, or the floor would be too easy to reach. */
static BIO *encrypted(BIO *socket, bool serving)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") ||
        (serving && !certify(context)))
        fail("OpenSSL can't set up TLS 1.3 with AES-128-GCM");
    SSL_CTX_set_default_read_buffer_len(context, TLS_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);

    BIO *filter = BIO_new_ssl(context, !serving);
    SSL *tls = NULL;
    gatherer = BIO_new(BIO_f_buffer());
    if (!filter || !gatherer || BIO_get_ssl(filter, &tls) <= 0 ||
        BIO_set_write_buffer_size(gatherer, TLS_BUFFER) <= 0 || !BIO_up_ref(socket))
        fail("OpenSSL can't set up its buffers");
    SSL_set0_rbio(tls, socket);
    SSL_set0_wbio(tls, BIO_push(gatherer, socket));
    if (SSL_do_handshake(tls) != 1)
        fail("the TLS handshake failed");
    SSL_CTX_free(context);
    return filter;
}

static void put(size_t size)
{
    size_t moved = 0;
    for (size_t at = 0; at < size; at += moved)
        if (!BIO_write_ex(connection, message + at, size - at, &moved))
            fail("the connection broke in a write");
    if (gatherer && BIO_flush(gatherer) <= 0)
        fail("the connection broke in a flush");
}

static void get(size_t size)
{
    size_t moved = 0;
    for (size_t at = 0; at < size; at += moved)
        if (!BIO_read_ex(connection, message + at, size - at, &moved))
            fail("the connection broke in a read");
}

static void ask_through_socket(void)
{
    put(request_size);
    get(SHORT_MESSAGE);
}

static double time_socket(bool tls, size_t size)
{
    uint16_t port;
    int listener = loopback_listen(&port);
    pid_t partner = partner_create();
    bool serving = partner == 0;
    request_size = size;
    message = allocate(size);
    connection = BIO_new_socket(serving ? loopback_accept(listener) : loopback_connect(port), 0);
    if (tls)
        connection = encrypted(connection, serving);
    if (serving) {
        for (;;) {
            get(request_size);
            put(SHORT_MESSAGE);
        }
    }
    double seconds = seconds_each(ask_through_socket, NULL);
    partner_destroy(partner);
    return seconds;
}

int main(int argc, char **argv)
{
    take_effort(&argc, &argv);
    const char *name = argc == 2 ? argv[1] : "";
    bool tls = strncmp(name, "tls_", 4) == 0;
    size_t stream = LONG_MESSAGE / effort.divisor;
    if (strcmp(name, "shm_round_trip") == 0)
        report(name, time_memory() * 1e6);
    else if (strcmp(name, "tcp_round_trip") == 0 || strcmp(name, "tls_round_trip") == 0)
        report(name, time_socket(tls, SHORT_MESSAGE) * 1e6);
    else if (strcmp(name, "tcp_stream") == 0 || strcmp(name, "tls_stream") == 0)
        report(name, (double)stream / time_socket(tls, stream) / 1e9);
    else
        fail("name one of shm_round_trip, tcp_round_trip, tls_round_trip, tcp_stream, tls_stream");
    return 0;
}
