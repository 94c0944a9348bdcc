#include "cli/run/held.h"

#include "cli/workspace/prompt.h"
#include "cli/workspace/review.h"
#include "common/log.h"
#include "sandbox/workspace/guard_review.h"

static bool ask(const char *state, const char *name, bool *is_applied, struct error *err)
{
    const struct changes_options options = {.takes_guarded = true};
    AUTO_COPY struct copy *copy = copy_open(state, name, COPY_WRITE, err);
    bool is_accepted = false;

    TRY(copy &&
        prompt_review(copy, &options,
                      "Tools outside the sandbox may run what these files say. Apply the changes?",
                      &is_accepted, err));
    if (!is_accepted)
        return true;
    *is_applied = review_apply(copy, &options, stderr, err);
    return *is_applied;
}

void held_offer(const char *state, const char *name)
{
    bool is_applied = false;
    struct error why;

    if (prompt_is_possible() && !ask(state, name, &is_applied, &why))
        log_line("%s", why.text);
    if (!is_applied)
        guard_review_advise(state, name);
}
