#include "cli/run/held.h"

#include "cli/workspace/prompt.h"
#include "cli/workspace/review.h"
#include "common/log.h"
#include "sandbox/workspace/copy/held_report.h"

static bool ask(const char *state, const char *name, bool *is_applied, struct error *err)
{
    const struct changes_options options = {.takes_guarded = true};
    AUTO_COPY struct copy *copy = copy_open(state, name, COPY_WRITE, err);
    AUTO_CHANGES struct changes changes = {0};
    bool is_accepted = false;

    TRY(copy && changes_compare(&changes, copy, &options, err));
    const char *question =
        changes_count_guarded(&changes)
            ? "Tools outside the sandbox may run what the guarded files say. Apply the changes?"
            : "Apply the changes?";
    TRY(prompt_review(copy, &options, question, &is_accepted, err));
    if (!is_accepted)
        return true;
    *is_applied = review_apply(copy, &options, stderr, err);
    return *is_applied;
}

void held_offer(const char *state, const char *name)
{
    bool is_applied = false;
    struct error why;

    held_report_undone(state, name);
    if (prompt_is_possible() && !ask(state, name, &is_applied, &why))
        log_line("%s", why.text);
    if (!is_applied)
        held_report_advise(state, name);
}
