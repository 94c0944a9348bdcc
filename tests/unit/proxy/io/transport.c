#include <sys/socket.h>
#include <unistd.h>

#include "proxy/io/transport.h"
#include "tests/unit/unit.h"

static void do_nothing(struct task *task)
{
    (void)task;
}

static bool always(void)
{
    return true;
}

/* Gives a transport that has read `text`. */
static struct transport *having_read(struct task *task, struct span text)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_int_equal(write(ends[1], text.ptr, text.len), text.len);
    struct transport *transport = transport_new(ends[0], task);
    assert_true(transport_poll_input(transport));
    close(ends[1]);
    return transport;
}

TEST(a_quiet_transport_frees_only_its_empty_buffers)
{
    struct task task;
    task_init(&task, do_nothing);
    struct transport *read = having_read(&task, SPAN("all read"));
    struct transport *unread = having_read(&task, SPAN("not read"));
    buf_consume(&read->in, buf_len(&read->in));
    assert_non_null(read->in.data);

    task_set_deadline(&task, 10000);
    while ((read->has_buffers || unread->has_buffers) && !task_is_late(&task))
        task_turn(always);
    assert_null(read->in.data);
    assert_span(buf_span(&unread->in), "not read");
    transport_free(read);
    transport_free(unread);
    task_end(&task);
}

TEST(only_the_first_of_many_transports_keep_their_buffers)
{
    struct transport *all[300];
    size_t kept = 0;
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        all[i] = having_read(NULL, SPAN("x"));
        buf_consume(&all[i]->in, 1);
    }
    task_turn(always);
    assert_non_null(all[0]->in.data);
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        kept += all[i]->in.data != NULL;
        transport_free(all[i]);
    }
    assert_int_equal(kept, 96);
}

TEST(a_download_in_a_crowd_still_reads_in_large_pieces)
{
    static const char much[100 * KIB];
    struct transport *all[100];
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        all[i] = having_read(NULL, span_make(much, sizeof much));
        buf_consume(&all[i]->in, SIZE_MAX);
    }
    task_turn(always);
    struct transport *last = all[COUNT_OF(all) - 1];
    assert_null(last->in.data);
    assert_true(transport_poll_input(last));
    assert_int_equal(buf_len(&last->in), 64 * KIB);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        transport_free(all[i]);
}

TEST(an_output_that_has_dropped_bytes_has_no_clean_end)
{
    int ends[2];
    char byte;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    struct transport *transport = transport_new(ends[0], NULL);
    transport_reset_on_close(transport);
    buf_add_text(&transport->out, "dropped");
    transport->output_broken = true;

    assert_true(transport_shut(transport));
    assert_true(transport->resets_on_close);
    assert_int_equal(read(ends[1], &byte, 1), -1);
    transport_free(transport);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quiet_transport_frees_only_its_empty_buffers),
        cmocka_unit_test(only_the_first_of_many_transports_keep_their_buffers),
        cmocka_unit_test(a_download_in_a_crowd_still_reads_in_large_pieces),
        cmocka_unit_test(an_output_that_has_dropped_bytes_has_no_clean_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
