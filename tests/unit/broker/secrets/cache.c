/* The cache through its interface, with a clock that can jump and a file server that can hang. */
#include "broker/secrets/cache.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "broker/secrets/cache_private.h"
#include "broker/secrets/types/refresh.h"
#include "common/file.h"
#include "common/timer.h"
#include "policy/file/load.h"
#include "tests/unit/unit.h"

#define POLICY                                                                             \
    "version: 1\n"                                                                         \
    "credentials:\n"                                                                       \
    "  added: {from: 'file:key', hosts: [a.test], add: 'X-Key: <{secret}>'}\n"             \
    "  swapped: {from: 'env:TEST_KEY', hosts: [b.test], env: SWAPPED}\n"                   \
    "  cloud: {aws: {access_key_id: 'env:TEST_KEY', secret_access_key: 'env:TEST_KEY'},\n" \
    "          hosts: [c.test]}\n"

static struct {
    char directory[32];
    char *key, *config;
    struct event_base *loop;
    struct policy *policy;
    struct secret_cache *cache;
    struct table used;
} fixture;

static atomic_int seconds_skipped;
static atomic_bool server_hangs;
static sem_t server_answers;
static struct error err;

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    tp->tv_sec += clock_id == CLOCK_MONOTONIC ? 0 : seconds_skipped;
    return result;
}

/* It is the first call of a read that waits for writers. It hangs once. */
int statx(int dirfd, const char *restrict path, int flags, unsigned mask,
          struct statx *restrict buf)
{
    if (gettid() != getpid() && atomic_exchange(&server_hangs, false))
        sem_wait(&server_answers);
    return (int)syscall(SYS_statx, dirfd, path, flags, mask, buf);
}

static void ignore_add(void *context, uint64_t id, struct secret *value, struct span hosts)
{
    (void)context, (void)id, (void)value, (void)hosts;
}

static void ignore_remove(void *context, uint64_t id)
{
    (void)context, (void)id;
}

static void write_file(const char *path, const char *text)
{
    assert_true(file_replace_unsynced(path, span_of(text), 0600, &err));
}

static void load(void)
{
    AUTO_POLICY struct policy *last = fixture.policy;
    assert_non_null(fixture.policy = policy_load(&(struct load_options){fixture.config}, &err));
    assert_true(secret_cache_load(fixture.cache, fixture.policy, SPAN(""), SPAN(""), &err));
}

static int set_up(void **state)
{
    (void)state;
    fixture = (__typeof__(fixture)){"/tmp/postern-unit-XXXXXX", .loop = event_base_new()};
    assert_non_null(mkdtemp(fixture.directory));
    fixture.key = mem_format("%s/key", fixture.directory);
    fixture.config = mem_format("%s/postern.yaml", fixture.directory);
    fixture.cache = secret_cache_new(&(struct secret_cache_options){
        fixture.loop, fixture.directory, .scrub_add = ignore_add, .scrub_remove = ignore_remove});
    seconds_skipped = 0;
    setenv("TEST_KEY", "made-up-key", 1);
    write_file(fixture.key, "key-1");
    write_file(fixture.config, POLICY);
    load();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    secret_cache_leave(&fixture.used);
    secret_cache_free(fixture.cache);
    policy_free(fixture.policy);
    event_base_free(fixture.loop);
    unlink(fixture.key);
    unlink(fixture.config);
    mem_free(fixture.key);
    mem_free(fixture.config);
    return rmdir(fixture.directory);
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
}

/* As a request does. Gives the added header's value, or "" if the request would be refused. */
static const char *request(void)
{
    static char header[64];
    struct cached_secret *entry = secret_cache_get(fixture.cache, "added");
    struct secret_waiter waiter = {.wake = evtimer_new(fixture.loop, on_wake, NULL)};
    AUTO(auth_clear) struct auth auth = {0};
    int64_t since = clock_steady();
    enum secret_status status;

    while ((status = cached_secret_request(entry, since)) == SECRET_PENDING) {
        for (cached_secret_wait(entry, &waiter); waiter.is_listed;)
            assert_int_equal(event_base_loop(fixture.loop, EVLOOP_ONCE), 0);
    }
    event_free(waiter.wake);
    if (status == SECRET_READY) {
        cached_secret_use(entry, &fixture.used);
        cached_secret_release(entry, cached_secret_lease(entry, NULL, &auth));
    }
    snprintf(header, sizeof header, "%s", secret_reveal(auth.secret).ptr);
    return header;
}

TEST(the_first_request_after_a_pause_has_the_new_value)
{
    assert_string_equal(request(), "<key-1>");
    write_file(fixture.key, "key-2");
    seconds_skipped = 20;
    assert_string_equal(request(), "<key-2>");
}

TEST(a_missing_file_serves_for_a_minute_from_when_it_was_last_read)
{
    assert_int_equal(unlink(fixture.key), 0);
    seconds_skipped = 40;
    assert_string_equal(request(), "<key-1>");
    seconds_skipped = 62;
    assert_string_equal(request(), "");
}

TEST(a_read_that_hangs_delays_a_request_only_briefly_and_a_reload_not_at_all)
{
    assert_string_equal(request(), "<key-1>");
    write_file(fixture.key, "key-2");
    seconds_skipped = 20;
    server_hangs = true;
    assert_string_equal(request(), "<key-1>");
    while (server_hangs)
        usleep(1000);

    write_file(fixture.key, "key-3");
    load();
    assert_string_equal(request(), "<key-3>");
    sem_post(&server_answers);
}

TEST(only_an_ordinary_file_is_read)
{
    size_t cursor = 0;
    const char *name;
    assert_int_equal(unlink(fixture.key), 0);
    assert_int_equal(mkfifo(fixture.key, 0600), 0);
    load();
    const char *failure =
        secret_cache_next_failure(fixture.cache, SECRET_STAGE_FETCH, &cursor, &name);
    assert_string_equal(name, "added");
    assert_non_null(strstr(failure, "not an ordinary file"));
}

/* The 401 has started no refresh yet, as while the client secret is being fetched. */
TEST(a_401_is_forgotten_when_a_reload_makes_the_credential_static)
{
    write_file(fixture.config,
               "version: 1\n"
               "credentials: {added: {hosts: [a.test], oauth2: {client_id: a,\n"
               "  token_url: 'https://a.test/token', client_secret: 'file:key'}}}\n");
    load();
    struct refresh *refresh = cached_secret_refresh(secret_cache_get(fixture.cache, "added"));
    assert_true(refresh_take_rejection(refresh, false, true, clock_steady()));
    write_file(fixture.config, POLICY);
    load();
    assert_string_equal(request(), "<key-1>");

    /* The loop gives 1 when it has nothing left to wait for. */
    for (int turns = 0; event_base_loop(fixture.loop, EVLOOP_ONCE) != 1; turns++)
        assert_true(turns < 100);
}

static enum auth_type lease(const char *name, const struct auth_slot *slot)
{
    AUTO(auth_clear) struct auth auth = {0};
    uint64_t version = cached_secret_lease(secret_cache_get(fixture.cache, name), slot, &auth);
    assert_int_equal(version != 0, auth.type != AUTH_NONE);
    return auth.type;
}

TEST(a_secret_is_leased_only_once_scrubbed_and_only_in_a_slot_that_suits_it)
{
    const struct auth_slot token = {PLACE_HEADER, SLOT_TOKEN}, mixed = {PLACE_HEADER, SLOT_MIXED};
    struct auth_slot signature = {PLACE_HEADER, SLOT_SIGNED};

    assert_int_equal(lease("swapped", &token), AUTH_NONE);
    cached_secret_use(secret_cache_get(fixture.cache, "swapped"), &fixture.used);
    assert_int_equal(lease("swapped", &token), AUTH_SWAP);
    assert_int_equal(lease("swapped", &mixed), AUTH_NONE);
    assert_int_equal(lease("swapped", NULL), AUTH_NONE);

    cached_secret_use(secret_cache_get(fixture.cache, "cloud"), &fixture.used);
    assert_int_equal(lease("cloud", &token), AUTH_NONE);
    assert_int_equal(lease("cloud", &signature), AUTH_NONE);
    signature.companion = SPAN("20300102/us-east-1/s3/aws4_request");
    assert_int_equal(lease("cloud", &signature), AUTH_SIGV4);

    cached_secret_use(secret_cache_get(fixture.cache, "unknown"), &fixture.used);
    assert_int_equal(lease("unknown", &token), AUTH_NONE);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_first_request_after_a_pause_has_the_new_value),
        CASE(a_missing_file_serves_for_a_minute_from_when_it_was_last_read),
        CASE(only_an_ordinary_file_is_read),
        CASE(a_read_that_hangs_delays_a_request_only_briefly_and_a_reload_not_at_all),
        CASE(a_401_is_forgotten_when_a_reload_makes_the_credential_static),
        CASE(a_secret_is_leased_only_once_scrubbed_and_only_in_a_slot_that_suits_it),
    };
    sem_init(&server_answers, 0, 0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
