#include "cli/run/held.h"

#include <poll.h>
#include <signal.h>
#include <termios.h>
#include <unistd.h>

#include "cli/workspace/review.h"
#include "common/log.h"
#include "sandbox/workspace/guard_review.h"

#define ANSWER_TIMEOUT_SECONDS (10 * 60)

static bool can_ask(void)
{
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO) && tcgetpgrp(STDIN_FILENO) == getpgrp();
}

static bool is_answered_yes(void)
{
    const struct timespec timeout = {ANSWER_TIMEOUT_SECONDS};
    char answer[16];
    sigset_t all, before;

    /* What was typed earlier was meant for the agent, which can also make a terminal type. */
    tcdrain(STDERR_FILENO);
    tcflush(STDIN_FILENO, TCIFLUSH);
    /* Ctrl-C means no. Its signal is blocked until the wait, which it must end however early it is.
     */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    fputs("Tools outside the sandbox may run what these files say. Apply the changes? [y/N] ",
          stderr);
    int ready = ppoll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, &timeout, &before);
    sigprocmask(SIG_SETMASK, &before, NULL);
    ssize_t size = ready == 1 ? read(STDIN_FILENO, answer, sizeof answer) : 0;
    struct span rest = span_make(answer, (size_t)MAX(size, 0));
    if (!span_contains(rest, '\n'))
        fputc('\n', stderr);
    tcflush(STDIN_FILENO, TCIFLUSH);
    struct span word = span_trim(span_take_until(&rest, '\n'));
    return span_equal_nocase(word, SPAN("y")) || span_equal_nocase(word, SPAN("yes"));
}

static bool ask(const char *state, const char *name, bool *is_applied, struct error *err)
{
    const struct changes_options options = {.takes_guarded = true};
    AUTO_COPY struct copy *copy = copy_open(state, name, COPY_WRITE, err);

    /* The agent may have left the terminal writing invisibly, or in another character set. */
    fputs("\033[0m\033(B\017", stderr);
    TRY(copy && review_diff(copy, &options, false, stderr, err));
    if (!is_answered_yes())
        return true;
    *is_applied = review_apply(copy, &options, stderr, err);
    return *is_applied;
}

void held_offer(const char *state, const char *name)
{
    bool is_applied = false;
    struct error why;

    if (can_ask() && !ask(state, name, &is_applied, &why))
        log_line("%s", why.text);
    if (!is_applied)
        guard_review_advise(state, name);
}
