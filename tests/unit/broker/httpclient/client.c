/* The broker's own calls, against a socket on loopback that says nothing until it is told to. */
#include <arpa/inet.h>
#include <unistd.h>

#include "broker/httpclient/client.h"
#include "common/file.h"
#include "tests/unit/policy/from_text.h"
#include "tests/unit/unit.h"

static struct {
    struct event_base *loop;
    struct policy *policy;
    struct http *http;
    int listener;
    char *url;
    unsigned calls_done;
    struct buf failure;
} rig;

static int set_up(void **state)
{
    (void)state;
    struct error err;
    struct sockaddr_in where = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    rig.listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(rig.listener, (struct sockaddr *)&where, sizeof where), 0);
    assert_int_equal(listen(rig.listener, 8), 0);
    getsockname(rig.listener, (struct sockaddr *)&where, &(socklen_t){sizeof where});

    /* Whatever is not on loopback goes to the same socket, as a company's proxy. */
    AUTO_FREE char *text =
        mem_format("version: 1\nnetwork: {via: 'http://127.0.0.1:%u'}", ntohs(where.sin_port));
    rig.url = mem_format("http://127.0.0.1:%u/", ntohs(where.sin_port));
    assert_non_null(rig.policy = policy_from_text(span_of(text), "/postern.yaml", &err));
    rig.loop = event_base_new();
    rig.http = http_new(rig.loop);
    rig.calls_done = 0;
    http_configure(rig.http, rig.policy, SPAN(""), SPAN(""));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    http_free(rig.http);
    event_base_free(rig.loop);
    policy_free(rig.policy);
    file_close(&rig.listener);
    mem_free(rig.url);
    buf_free(&rig.failure);
    return 0;
}

static void on_done(void *context, const struct http_answer *answer)
{
    (void)context;
    rig.calls_done++;
    buf_clear(&rig.failure);
    buf_add(&rig.failure, span_of(answer->failure));
}

static void expect_failure(struct http_request request, const char *words, bool is_dialled)
{
    unsigned before = rig.calls_done;
    request.time_limit = 300;
    http_start(rig.http, &request, on_done, NULL);
    assert_int_equal(rig.calls_done, before);
    while (rig.calls_done == before)
        event_base_loop(rig.loop, EVLOOP_ONCE);
    assert_non_null(strstr(buf_text(&rig.failure), words));
    AUTO_FD int connection = accept(rig.listener, NULL, NULL);
    assert_int_equal(connection >= 0, is_dialled);
}

static void plain_http_leaves_only_if_nothing_is_secret(void **state)
{
    (void)state;
    expect_failure((struct http_request){.url = "http://far.test/"}, "in the clear", false);
    expect_failure((struct http_request){.url = "http://far.test/", .is_public = true},
                   "no answer within 300ms", true);
}

static void what_is_malformed_is_not_sent(void **state)
{
    (void)state;
    expect_failure((struct http_request){.url = "file:///dev/null"}, "not a URL", false);
    expect_failure((struct http_request){.url = rig.url, .headers = {"A: b\r\nC: d"}}, "line break",
                   false);
}

static void a_cancelled_call_is_not_heard_of_again(void **state)
{
    (void)state;
    struct http_request request = {.url = rig.url, .time_limit = 100};
    struct http_call *call = http_start(rig.http, &request, on_done, NULL);
    event_base_loop(rig.loop, EVLOOP_NONBLOCK);
    http_cancel(call);
    expect_failure(request, "no answer within", true);
    assert_int_equal(rig.calls_done, 1);
    http_start(rig.http, &request, on_done, NULL); /* http_free ends this one */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(plain_http_leaves_only_if_nothing_is_secret, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(what_is_malformed_is_not_sent, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_cancelled_call_is_not_heard_of_again, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
