#include "cli/workspace/prompt.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "cli/workspace/review.h"

#define ANSWER_TIMEOUT_SECONDS (10 * 60)
#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80
#define TAB_WIDTH 8
/* The length of the longest question that follows a page. */
#define QUESTION_MAX 200

/*
 * An agent can leave a terminal so that text does not show. In order, this ends an unfinished
 * control string, resets attributes and character set, then the scrolling margins without moving
 * the cursor, wraps long lines, and resets the colours.
 */
#define RESET_TERMINAL          \
    "\030\033\\"                \
    "\033[0m\033(B\017"         \
    "\0337\033[?69l\033[r\0338" \
    "\033[?7h"                  \
    "\033]104\033\\\033]110\033\\\033]111\033\\"

enum prompt_answer {
    ANSWER_OTHER, /* or none in time, or Ctrl-C */
    ANSWER_ENTER,
    ANSWER_YES,
    ANSWER_DIFF,
};

bool prompt_is_possible(void)
{
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO) && tcgetpgrp(STDIN_FILENO) == getpgrp();
}

static enum prompt_answer ask(const char *question, const char *choices)
{
    const struct timespec timeout = {ANSWER_TIMEOUT_SECONDS};
    char answer[16];
    sigset_t all, before;

    /* Earlier input was meant for the agent, which can also make a terminal send input itself. */
    tcdrain(STDERR_FILENO);
    tcflush(STDIN_FILENO, TCIFLUSH);
    /* Signals are blocked until the wait, which Ctrl-C must end however early it is. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    fprintf(stderr, "%s %s ", question, choices);
    int ready = ppoll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, &timeout, &before);
    sigprocmask(SIG_SETMASK, &before, NULL);
    ssize_t size = ready == 1 ? read(STDIN_FILENO, answer, sizeof answer) : 0;
    struct span rest = span_make(answer, (size_t)MAX(size, 0));
    tcflush(STDIN_FILENO, TCIFLUSH);
    if (!span_contains(rest, '\n')) {
        fputc('\n', stderr);
        return ANSWER_OTHER;
    }
    struct span word = span_trim(span_take_until(&rest, '\n'));
    if (span_equal_nocase(word, SPAN("y")) || span_equal_nocase(word, SPAN("yes")))
        return ANSWER_YES;
    return span_equal_nocase(word, SPAN("d")) ? ANSWER_DIFF
           : word.len                         ? ANSWER_OTHER
                                              : ANSWER_ENTER;
}

bool prompt_confirm(const char *question)
{
    return ask(question, "[y/N]") == ANSWER_YES;
}

/* Not the user's pager, which cannot tell us whether the last page was shown. */
struct pager {
    size_t rows, columns; /* of a page */
    size_t row, column;
    bool is_measuring; /* it prints nothing, and stops after one page */
    bool is_stopped;
};

static bool turn_page(struct pager *pager)
{
    if (pager->column && !pager->is_measuring)
        fputc('\n', stderr);
    pager->row = pager->column = 0;
    return !pager->is_measuring && ask("--", "Enter for more, q to stop --") == ANSWER_ENTER;
}

/* Each character counts as the widest that it can be, so that no page is taller than counted. */
static ssize_t write_paged(void *cookie, const char *bytes, size_t size)
{
    struct pager *pager = cookie;
    size_t written = 0;

    for (size_t i = 0; i <= size && !pager->is_stopped; i++) {
        bool starts_character = i < size && (bytes[i] & 0xc0) != 0x80;
        size_t width = !starts_character || bytes[i] == '\n' ? 0
                       : bytes[i] == '\t'                    ? TAB_WIDTH
                       : bytes[i] & 0x80                     ? 2
                                                             : 1;
        size_t row = pager->row + (pager->column + width > pager->columns);
        bool is_full = starts_character && row >= pager->rows;

        if ((is_full || i == size) && !pager->is_measuring)
            written += fwrite(bytes + written, 1, i - written, stderr);
        if (is_full) {
            pager->is_stopped = !turn_page(pager);
        } else if (row > pager->row) {
            pager->row = row;
            pager->column = 0;
        }
        pager->column += width;
        if (i < size && bytes[i] == '\n') {
            pager->row++;
            pager->column = 0;
        }
    }
    return pager->is_stopped ? 0 : (ssize_t)size;
}

enum page_mode {
    PAGE_MEASURE,
    PAGE_PATCH,
    PAGE_SUMMARY,
};

/* `*is_complete` says whether the user has seen all of it. */
static bool show(const struct copy *copy, const struct changes_options *options,
                 enum page_mode mode, bool *is_complete, struct error *err)
{
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    int columns = size.ws_col ?: DEFAULT_COLUMNS;
    int rows = (size.ws_row ?: DEFAULT_ROWS) - QUESTION_MAX / columns - 1;
    struct pager pager = {(size_t)MAX(rows, 1), (size_t)columns,
                          .is_measuring = mode == PAGE_MEASURE};
    FILE *out = mem_check(fopencookie(&pager, "w", (cookie_io_functions_t){.write = write_paged}));

    bool is_compared =
        review_diff(copy, options, mode == PAGE_SUMMARY ? REVIEW_GROUPS : REVIEW_PATCH, out, err);
    fclose(out);
    *is_complete = !pager.is_stopped;
    return is_compared;
}

bool prompt_review(const struct copy *copy, const struct changes_options *options,
                   const char *question, bool *is_accepted, struct error *err)
{
    bool is_complete;

    fputs(RESET_TERMINAL, stderr);
    TRY(show(copy, options, PAGE_MEASURE, &is_complete, err));
    if (is_complete) {
        TRY(show(copy, options, PAGE_PATCH, &is_complete, err));
        *is_accepted = is_complete && prompt_confirm(question);
        return true;
    }
    for (;;) {
        /* The question comes only once every guarded or changed path has been on the screen. */
        TRY(show(copy, options, PAGE_SUMMARY, &is_complete, err));
        enum prompt_answer answer =
            is_complete ? ask(question, "(d shows the diff) [y/N/d]") : ANSWER_OTHER;
        *is_accepted = answer == ANSWER_YES;
        if (answer != ANSWER_DIFF)
            return true;
        TRY(show(copy, options, PAGE_PATCH, &is_complete, err));
        if (is_complete && ask("--", "End of the diff; Enter to go on --") != ANSWER_ENTER)
            return true;
    }
}
