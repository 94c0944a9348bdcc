/* The order of an exchange's steps. The test plays the client, the broker and the upstream. */
#include <netinet/in.h>

#include "common/file.h"
#include "proxy/exchange/exchange.h"
#include "proxy/exchange/validate.h"
#include "proxy/io/broker_rpc.h"
#include "tests/unit/unit.h"

#define TOKEN "pst_0123456789abcdefghijABCDEFGHIJ01"
#define SECRET "made-up-secret"
#define OBJECT "0123456789012345678901234567890123456789"
#define PUSH "0065" OBJECT " " OBJECT " refs/heads/main0000PACK"

static struct channel *broker;
static struct message last; /* only its type and ids are valid */
static struct head *request_head;
static struct part body[] = {{PART_DATA, .data = SPAN_INIT(PUSH)}, {PART_END}, {PART_NONE}};
static size_t parts_read;

static struct part read_body(struct stream *stream)
{
    (void)stream;
    return body[parts_read < COUNT_OF(body) - 1 ? parts_read++ : parts_read];
}

static void ignore_part(struct stream *stream, const struct part *part)
{
    (void)stream, (void)part;
}

static bool has_room(const struct stream *stream)
{
    return stream != NULL;
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    (void)context, (void)err;
    last = *message;
    return true;
}

/* Turns the loop once, and checks the head that previews and inspectors are given. */
static void turn(void)
{
    static int turns;
    assert_true(++turns < 2000);
    rpc_flush();
    channel_flush(broker);
    event_base_loopexit(task_loop(), &(struct timeval){.tv_usec = 5000});
    task_turn(rpc_has_room);
    assert_int_equal(request_head->field_count, 1);
    assert_span(request_head->fields[0].value, "Bearer " TOKEN);
}

static void await_message(enum message_type type)
{
    while (last.type != type)
        turn();
}

static int listen_on_loopback(uint16_t *port)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(fd, (void *)&address, sizeof address) || listen(fd, 1), 0);
    assert_int_equal(getsockname(fd, (void *)&address, &(socklen_t){sizeof address}), 0);
    *port = ntohs(address.sin_port);
    return fd;
}

static void start_push(void)
{
    static const struct stream_ops ops = {read_body, ignore_part, has_room};
    static struct stream client = {&ops};
    static struct ingress ingress = {INGRESS_PROXY, 1};
    static struct exchange_context context;
    struct failure failure = {0};
    struct request request;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    rpc_start(ends[0], on_message, NULL);
    broker = channel_new(task_loop(), ends[1],
                         &(struct channel_owner){PROCESS_BROKER, PROCESS_PROXY, on_message});
    context.pool = pool_new(dialer_new(resolver_new()));
    context.scrub_set = scrub_set_new();

    request_head = head_new();
    request_head->method = SPAN("POST");
    request_head->scheme = SPAN("http");
    request_head->authority = SPAN("git.example.test");
    request_head->target = SPAN("/r/git-receive-pack");
    request_head->has_body = true;
    head_add(request_head, SPAN("Authorization"), SPAN("Bearer " TOKEN));
    request_validate(&request, &(struct part){PART_HEAD, request_head}, &ingress, &failure);
    assert_int_equal(failure.refusal, REFUSAL_NONE);
    exchange_start(&context, &client, &request, &failure);
}

TEST(the_secret_goes_in_after_the_preview_and_the_inspection)
{
    AUTO_SECRET struct secret *secret = secret_new_unlocked(SPAN(SECRET));
    struct auth auth = {AUTH_SWAP, secret, PLACE_HEADER, SPAN("Authorization"), SPAN(TOKEN)};
    struct message_lease lease = {.session = 1, .auths = &auth, .auth_count = 1};
    AUTO_FD int listener = listen_on_loopback(&lease.route.dial_port);
    lease.route.dial_host = SPAN("127.0.0.1");
    lease.route.any_address = lease.checks[INSPECTOR_GIT].is_on = true;

    start_push();
    await_message(MESSAGE_AUTHORIZE);
    lease.id = last.authorize.id;
    channel_send(broker, &(struct message){MESSAGE_PEEK, .preview = {lease.id}});
    await_message(MESSAGE_PREVIEW);
    channel_send(broker, &(struct message){MESSAGE_LEASE, .lease = lease});
    await_message(MESSAGE_INSPECT);

    /* P3: while the inspector waits for its verdict, nothing is dialled. */
    for (int i = 0; i < 10; i++)
        turn();
    assert_int_equal(accept(listener, NULL, NULL), -1);

    struct inspect_result allowed = {REFUSAL_NONE};
    channel_send(broker,
                 &(struct message){MESSAGE_INSPECTED, .inspected = {last.inspect.id, &allowed, 1}});
    AUTO_FD int upstream = -1;
    char received[KIB] = "";
    while (upstream < 0 || recv(upstream, received, sizeof received - 1, MSG_DONTWAIT) <= 0) {
        turn();
        upstream = upstream < 0 ? accept(listener, NULL, NULL) : upstream;
    }
    assert_non_null(strstr(received, "\r\nAuthorization: Bearer " SECRET "\r\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_secret_goes_in_after_the_preview_and_the_inspection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
