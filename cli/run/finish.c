#include "cli/run/finish.h"

#include "cli/workspace/prompt.h"
#include "cli/workspace/review.h"
#include "common/log.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/held_report.h"
#include "sandbox/workspace/outer_tree.h"
#include "sandbox/workspace/overlay_setup.h"

static bool keep_or_discard(struct copy *copy, const struct run_settings *settings,
                            bool was_users_job, struct error *err)
{
    AUTO_BUF struct buf summary = {0};
    AUTO_BUF struct buf operands = {0};

    TRY(overlay_end(copy, err) && (!was_users_job || changes_summary(copy, &summary, err)));
    if (!settings->copy && !buf_len(&summary))
        return copy_discard(copy, err);
    if (!was_users_job)
        return true;
    held_report_add_operands(&operands, copy->state, copy->name);
    /* P8: the host may have lost the applied changes, so do not advise discarding the copy. */
    if (!buf_len(&summary) &&
        (journal_count(copy) || copy->snapshots.count || copy->layers.count > 1)) {
        log_line("the copy %s has no changes to apply", copy->name);
        if (journal_count(copy))
            log_line("it still holds what was applied; to apply that anew, first run: postern "
                     "workspace undo %s",
                     buf_text(&operands));
        return true;
    }
    if (!buf_len(&summary)) {
        log_line(
            "the copy %s has no changes to apply; remove it with: postern workspace discard %s",
            copy->name, buf_text(&operands));
        return true;
    }
    log_line("your files are unchanged; the copy %s has %s", copy->name, buf_text(&summary));
    log_line("review it with: postern workspace diff %s", buf_text(&operands));
    log_line("take it with:   postern workspace apply %s", buf_text(&operands));
    return true;
}

void finish_release_held(struct copy **copy, bool has_run)
{
    if (!*copy || (*copy)->kind != COPY_HELD)
        return;
    if (!has_run)
        outer_tree_cancel(*copy);
    copy_close(TAKE(*copy));
}

void finish_copy(struct copy *copy, const struct run_settings *settings, bool was_users_job)
{
    struct error err;
    if (copy && !keep_or_discard(copy, settings, was_users_job, &err))
        log_line("the copy %s is kept, but: %s", copy->name, err.text);
    copy_close(copy);
}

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

void finish_offer_held(const char *state, const char *name)
{
    bool is_applied = false;
    struct error err;

    held_report_undone(state, name);
    if (prompt_is_possible() && !ask(state, name, &is_applied, &err))
        log_line("%s", err.text);
    if (!is_applied)
        held_report_advise(state, name);
}
