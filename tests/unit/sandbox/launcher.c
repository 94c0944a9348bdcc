/* Which reason the launcher gives when a sandbox ends while it starts. */
#include "sandbox/launcher.h"

#include <sys/socket.h>
#include <unistd.h>

#include "sandbox/control/sandbox_msg.h"
#include "tests/unit/unit.h"

struct start_case {
    const char *sent, *printed; /* by the stage, if anything */
    bool stage_lives, start_fails;
    const char *expected;
};

static const struct start_case *current;
static int stage;

static bool start(const struct plan *plan, struct launch *launch, struct error *err)
{
    (void)plan;
    struct sandbox_msg failed = {SANDBOX_MSG_FAILED};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    launch->channel = ends[0];
    stage = ends[1];

    assert_true(SANDBOX_SEND(stage, err, SANDBOX_MSG_APPLIED));
    if (current->sent) {
        error_format(&failed.error, "%s", current->sent);
        assert_true(sandbox_msg_send(stage, &failed, err));
    }
    if (current->printed)
        dprintf(launch->errors, "%s\n", current->printed);
    if (!current->stage_lives)
        close(stage);
    return !current->start_fails || FAIL(err, "the launcher's own error");
}

static void the_reason_nearest_to_the_cause_is_given(void **state)
{
    (void)state;
    static const struct start_case cases[] = {
        {"no namespace", "bwrap ended", .expected = "no namespace"},
        {"no namespace", "bwrap ended", .start_fails = true, .expected = "no namespace"},
        {NULL, "bwrap ended", .expected = "the sandbox failed: bwrap ended;"},
        {NULL, "bwrap ended", .start_fails = true, .expected = "the sandbox failed: bwrap ended;"},
        {"no namespace", .stage_lives = true, .start_fails = true, .expected = "no namespace"},
        {.expected = "the sandbox was killed from outside"},
        {.start_fails = true, .expected = "the launcher's own error"},
        {.stage_lives = true, .start_fails = true, .expected = "the launcher's own error"},
    };
    const struct backend backend = {"stand-in", start};
    const struct plan plan = {0};

    alarm(60); /* for a launcher that waits on a live stage */
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct error err = {""};
        current = &cases[i];
        assert_null(sandbox_start(NULL, &backend, &plan, &(struct sandbox_owner){0}, &err));
        err.text[strlen(current->expected)] = '\0';
        assert_string_equal(err.text, current->expected);
        if (current->stage_lives)
            close(stage);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_reason_nearest_to_the_cause_is_given)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
