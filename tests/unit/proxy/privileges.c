/* P5: each thing that the confined proxy must not do works before confinement, and fails after. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "proxy/privileges.h"
#include "tests/unit/unit.h"

static char planted[] = "/tmp/postern-confine-XXXXXX";

static bool reads_a_file(void)
{
    return open(planted, O_RDONLY) >= 0;
}

static bool reads_in_etc(void)
{
    return open("/etc/passwd", O_RDONLY) >= 0 || open("/etc/hosts", O_RDONLY) >= 0 ||
           open("/etc", O_RDONLY) >= 0;
}

static bool reads_beside_the_hashed_roots(void)
{
    return open("/etc/ssl/certs/ca-certificates.crt", O_RDONLY) >= 0;
}

static bool writes_a_file(void)
{
    return open(planted, O_WRONLY) >= 0;
}

static bool changes_a_mode(void)
{
    return chmod(planted, 0600) == 0;
}

static bool runs_a_program(void)
{
    execl("/bin/true", "true", NULL);
    return false;
}

static bool opens_a_unix_socket(void)
{
    int pair[2];
    return socket(AF_UNIX, SOCK_STREAM, 0) >= 0 || socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0;
}

static pid_t parent;

static bool signals_its_parent(void)
{
    return kill(parent, 0) == 0 || tgkill(parent, parent, 0) == 0 ||
           fcntl(socket(AF_INET, SOCK_STREAM, 0), F_SETOWN, parent) == 0;
}

static bool maps_code(void)
{
    return mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

static bool opens_a_tcp_socket(void)
{
    return socket(AF_INET, SOCK_STREAM, 0) >= 0;
}

static bool succeeds(bool (*attempt)(void), bool is_confined)
{
    int status;
    parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        struct error err;
        if (is_confined && !privileges_drop(&err))
            _exit(2);
        _exit(attempt() ? 0 : 1);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return WEXITSTATUS(status) == 0;
}

TEST(confinement_takes_away_all_but_the_network)
{
    static bool (*const forbidden[])(void) = {
        reads_a_file,   writes_a_file,       changes_a_mode,
        runs_a_program, opens_a_unix_socket, signals_its_parent,
        maps_code,      reads_in_etc,        reads_beside_the_hashed_roots,
    };
    AUTO_FD int fd = mkstemp(planted);
    assert_true(fd >= 0);
    for (size_t i = 0; i < COUNT_OF(forbidden); i++) {
        if (!succeeds(forbidden[i], false) || succeeds(forbidden[i], true))
            fail_msg("attempt %zu is not stopped by confinement alone", i);
    }
    assert_true(succeeds(opens_a_tcp_socket, true));
    unlink(planted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(confinement_takes_away_all_but_the_network)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
