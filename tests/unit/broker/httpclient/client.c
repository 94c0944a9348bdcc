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
} fixture;

static int set_up(void **state)
{
    (void)state;
    struct error err;
    struct sockaddr_in where = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    fixture.listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(fixture.listener, (struct sockaddr *)&where, sizeof where), 0);
    assert_int_equal(listen(fixture.listener, 8), 0);
    getsockname(fixture.listener, (struct sockaddr *)&where, &(socklen_t){sizeof where});

    /* Whatever is not on loopback goes to the same socket, as a company's proxy. */
    AUTO_FREE char *text =
        mem_format("version: 1\nnetwork: {via: 'http://127.0.0.1:%u'}", ntohs(where.sin_port));
    fixture.url = mem_format("http://127.0.0.1:%u/", ntohs(where.sin_port));
    assert_non_null(fixture.policy = policy_from_text(span_of(text), "/postern.yaml", &err));
    fixture.loop = event_base_new();
    fixture.http = http_new(fixture.loop);
    fixture.calls_done = 0;
    http_configure(fixture.http, fixture.policy, SPAN(""), SPAN(""));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    http_free(fixture.http);
    event_base_free(fixture.loop);
    policy_free(fixture.policy);
    file_close(&fixture.listener);
    mem_free(fixture.url);
    buf_free(&fixture.failure);
    return 0;
}

static void on_done(void *context, const struct http_response *response)
{
    (void)context;
    fixture.calls_done++;
    buf_clear(&fixture.failure);
    buf_add_text(&fixture.failure, response->failure ? response->failure->text : "");
}

static void expect_failure(struct http_request request, const char *words, bool is_dialled)
{
    unsigned before = fixture.calls_done;
    request.time_limit = 300;
    http_start(fixture.http, &request, on_done, NULL);
    assert_int_equal(fixture.calls_done, before);
    while (fixture.calls_done == before)
        event_base_loop(fixture.loop, EVLOOP_ONCE);
    assert_non_null(strstr(buf_text(&fixture.failure), words));
    AUTO_FD int connection = accept(fixture.listener, NULL, NULL);
    assert_int_equal(connection >= 0, is_dialled);
}

static void plain_http_leaves_only_if_nothing_is_secret(void **state)
{
    (void)state;
    expect_failure((struct http_request){.url = "http://far.test/"}, "in the clear", false);
    expect_failure((struct http_request){.url = "http://far.test/", .is_public = true},
                   "no answer within 300ms", true);

    AUTO_SECRET struct secret *key = secret_new_unlocked(SPAN("X-Key: made-up"));
    expect_failure(
        (struct http_request){.url = "http://far.test/", .secret_header = key, .is_public = true},
        "in the clear", false);
    expect_failure(
        (struct http_request){.url = "http://far.test/", .secret_body = key, .is_public = true},
        "in the clear", false);
}

static void a_malformed_request_is_not_sent(void **state)
{
    (void)state;
    expect_failure((struct http_request){.url = "file:///dev/null"}, "not a URL", false);
    expect_failure((struct http_request){.url = fixture.url, .headers = {"A: b\r\nC: d"}},
                   "line break", false);
    AUTO_SECRET struct secret *header = secret_new_unlocked(SPAN("A: b\r\nC: d"));
    expect_failure((struct http_request){.url = fixture.url, .secret_header = header}, "line break",
                   false);
}

static void a_cancelled_call_is_not_heard_of_again(void **state)
{
    (void)state;
    struct http_request request = {.url = fixture.url, .time_limit = 100};
    struct http_call *call = http_start(fixture.http, &request, on_done, NULL);
    event_base_loop(fixture.loop, EVLOOP_NONBLOCK);
    http_cancel(call);
    expect_failure(request, "no answer within", true);
    assert_int_equal(fixture.calls_done, 1);
    http_start(fixture.http, &request, on_done, NULL); /* http_free ends this one */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(plain_http_leaves_only_if_nothing_is_secret, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_malformed_request_is_not_sent, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_cancelled_call_is_not_heard_of_again, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
