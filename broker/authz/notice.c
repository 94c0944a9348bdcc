#include "broker/authz/notice.h"

#include <unistd.h>

#include "common/file.h"
#include "common/log.h"

#define INTERVAL CLOCK_SECOND

/* A desktop notification where the terminal has them, then the bell. Neither moves the cursor. */
#define ALERT "\033]9;Postern: a request waits for `postern approvals`\033\\\a"

void notice_give(struct broker *broker, const struct request *request)
{
    int64_t now = clock_steady();
    struct error ignored;

    if (now < broker->approvals.quiet_until)
        return;
    broker->approvals.quiet_until = now + INTERVAL;

    /* A run's terminal is the agent's screen. */
    if (broker->options.run && isatty(STDERR_FILENO) &&
        file_write_fd(STDERR_FILENO, SPAN(ALERT), &ignored))
        return;
    log_line("a request of agent %s to %s waits for approval; `postern approvals` shows it",
             request->session->agent_name, request->target.host.name);
}
