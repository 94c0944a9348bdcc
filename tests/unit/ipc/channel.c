#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "ipc/channel.h"
#include "tests/unit/unit.h"

static bool decodes(struct span bytes, enum process from, enum process to)
{
    AUTO_BUF struct buf scratch = {0};
    struct message message;
    struct error err;
    return message_decode(&message, bytes, from, to, &scratch, &err);
}

static void encode_question(struct buf *out, size_t override_count)
{
    struct span overrides[MESSAGE_OVERRIDES_MAX + 1] = {SPAN_INIT("PUT")};
    struct auth_slot slots[] = {
        {PLACE_QUERY, SLOT_OTHER, SPAN_INIT("page")},
        {PLACE_HEADER, SLOT_BASIC, SPAN_INIT("Authorization"), SPAN_INIT("t"), SPAN_INIT("git")},
    };
    message_encode(out, &(struct message){
                            .type = MESSAGE_AUTHORIZE,
                            .authorize = {.id = 7,
                                          .host = SPAN("a.test"),
                                          .overrides = overrides,
                                          .override_count = override_count,
                                          .slots = slots,
                                          .slot_count = COUNT_OF(slots)},
                        });
}

TEST(a_message_comes_back_as_it_was_sent)
{
    AUTO_BUF struct buf bytes = {0};
    AUTO_BUF struct buf scratch = {0};
    struct message got;
    struct error err;

    encode_question(&bytes, 1);
    assert_true(
        message_decode(&got, buf_span(&bytes), PROCESS_PROXY, PROCESS_BROKER, &scratch, &err));
    assert_int_equal(got.authorize.id, 7);
    assert_span(got.authorize.host, "a.test");
    assert_span(got.authorize.overrides[0], "PUT");
    assert_int_equal(got.authorize.slot_count, 2);
    assert_span(got.authorize.slots[1].companion, "git");
}

TEST(the_proxy_may_send_only_its_own_types)
{
    for (int type = 0; type < MESSAGE_TYPE_COUNT; type++) {
        AUTO_BUF struct buf bytes = {0};
        struct message empty;
        memset(&empty, 0, sizeof empty);
        empty.type = (enum message_type)type;
        message_encode(&bytes, &empty);
        bool is_its_own = type == MESSAGE_HELLO || type == MESSAGE_OPEN || type == MESSAGE_CALL ||
                          type == MESSAGE_AUTHORIZE || type == MESSAGE_REPORT ||
                          type == MESSAGE_PREVIEW || type == MESSAGE_INSPECT ||
                          type == MESSAGE_HEARTBEAT_ACK || type == MESSAGE_DRAINED ||
                          type == MESSAGE_REJECTED || type == MESSAGE_RESEND;
        assert_int_equal(decodes(buf_span(&bytes), PROCESS_PROXY, PROCESS_BROKER), is_its_own);
    }
    assert_false(decodes(SPAN("\xff"), PROCESS_PROXY, PROCESS_BROKER));
}

TEST(a_short_long_or_overfull_message_is_refused)
{
    AUTO_BUF struct buf bytes = {0};
    encode_question(&bytes, 1);
    for (size_t len = 0; len < buf_len(&bytes); len++)
        assert_false(decodes(span_head(buf_span(&bytes), len), PROCESS_PROXY, PROCESS_BROKER));
    buf_add_byte(&bytes, 0);
    assert_false(decodes(buf_span(&bytes), PROCESS_PROXY, PROCESS_BROKER));

    buf_clear(&bytes);
    encode_question(&bytes, MESSAGE_OVERRIDES_MAX + 1);
    assert_false(decodes(buf_span(&bytes), PROCESS_PROXY, PROCESS_BROKER));
}

struct heard {
    uint64_t count;
    ino_t inodes[100];
    struct error why;
    bool is_closed;
};

static bool on_message(void *context, const struct message *message, struct error *err)
{
    (void)err;
    struct heard *heard = context;
    struct stat status;
    assert_int_equal(message->listen.session, heard->count);
    assert_int_equal(fstat(message->fd, &status), 0);
    assert_int_equal(status.st_ino, heard->inodes[heard->count++]);
    close(message->fd);
    return true;
}

static void on_close(void *context, const char *why)
{
    struct heard *heard = context;
    heard->is_closed = true;
    error_format(&heard->why, "%s", why ? why : "");
}

/* Has `speak` write to a channel and leave, and listens to the end. */
static void converse(struct heard *heard, enum process self, enum process peer,
                     void (*speak)(struct event_base *, int fd, struct heard *))
{
    int pair[2];
    struct event_base *loop = event_base_new();
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    struct channel *channel = channel_new(
        loop, pair[0], &(struct channel_owner){self, peer, on_message, on_close, heard});
    speak(loop, pair[1], heard);
    while (!heard->is_closed)
        event_base_loop(loop, EVLOOP_ONCE);
    channel_free(channel);
    event_base_free(loop);
}

static void send_listeners(struct event_base *loop, int fd, struct heard *heard)
{
    struct channel *channel = channel_new(loop, fd, &(struct channel_owner){0});
    for (uint64_t i = 0; i < COUNT_OF(heard->inodes); i++) {
        AUTO_FD int listener = socket(AF_UNIX, SOCK_STREAM, 0);
        struct stat status;
        assert_int_equal(fstat(listener, &status), 0);
        heard->inodes[i] = status.st_ino;
        channel_send(channel, &(struct message){MESSAGE_LISTEN, listener, .listen.session = i});
    }
    channel_flush(channel);
    channel_free(channel);
}

static void send_huge_length(struct event_base *loop, int fd, struct heard *heard)
{
    (void)loop, (void)heard;
    uint32_t length = MESSAGE_MAX + 1;
    assert_int_equal(write(fd, &length, sizeof length), sizeof length);
    close(fd);
}

TEST(each_descriptor_arrives_with_its_own_message)
{
    struct heard heard = {0};
    converse(&heard, PROCESS_PROXY, PROCESS_BROKER, send_listeners);
    assert_int_equal(heard.count, COUNT_OF(heard.inodes));
    assert_string_equal(heard.why.text, "");
}

TEST(the_broker_takes_no_descriptor_and_no_huge_message_from_the_proxy)
{
    struct heard first = {0};
    struct heard second = {0};
    converse(&first, PROCESS_BROKER, PROCESS_PROXY, send_listeners);
    assert_non_null(strstr(first.why.text, "descriptor"));
    converse(&second, PROCESS_BROKER, PROCESS_PROXY, send_huge_length);
    assert_non_null(strstr(second.why.text, "over the limit"));
}

TEST(a_peer_that_does_not_read_is_given_up_at_the_backlog)
{
    static char body[MIB];
    struct event_base *loop = event_base_new();
    struct heard heard = {0};
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    struct channel *channel = channel_new(
        loop, pair[0],
        &(struct channel_owner){PROCESS_BROKER, PROCESS_PROXY, on_message, on_close, &heard});
    for (size_t sent = MIB; sent <= CHANNEL_BACKLOG_MAX; sent += MIB) {
        assert_false(heard.is_closed);
        channel_send(channel, &(struct message){MESSAGE_REPLY, .reply.body = {body, sizeof body}});
        event_base_loop(loop, EVLOOP_NONBLOCK);
    }
    assert_non_null(strstr(heard.why.text, "stopped reading"));
    channel_free(channel);
    close(pair[1]);
    event_base_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_comes_back_as_it_was_sent),
        cmocka_unit_test(the_proxy_may_send_only_its_own_types),
        cmocka_unit_test(a_short_long_or_overfull_message_is_refused),
        cmocka_unit_test(each_descriptor_arrives_with_its_own_message),
        cmocka_unit_test(the_broker_takes_no_descriptor_and_no_huge_message_from_the_proxy),
        cmocka_unit_test(a_peer_that_does_not_read_is_given_up_at_the_backlog),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
