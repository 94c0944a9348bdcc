#include "cli/run/copying.h"

#include "common/log.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/held_report.h"
#include "sandbox/workspace/outer_tree.h"
#include "sandbox/workspace/overlay_setup.h"

static bool finish(struct copy *copy, const struct settings *settings, bool was_users_job,
                   struct error *err)
{
    AUTO_BUF struct buf summary = {0};
    AUTO_BUF struct buf words = {0};

    TRY(overlay_end(copy, err) && (!was_users_job || changes_summary(copy, &summary, err)));
    if (!settings->copy && !buf_len(&summary))
        return copy_discard(copy, err);
    if (!was_users_job)
        return true;
    held_report_add_operands(&words, copy->state, copy->name);
    /* The host may have lost what was applied, and then the copy has the only version (P8). */
    if (!buf_len(&summary) &&
        (journal_count(copy) || copy->snapshots.count || copy->layers.count > 1)) {
        log_line("the copy %s has no changes to apply", copy->name);
        if (journal_count(copy))
            log_line("it still holds what was applied; to apply that anew, first run: postern "
                     "workspace undo %s",
                     buf_text(&words));
        return true;
    }
    if (!buf_len(&summary)) {
        log_line(
            "the copy %s has no changes to apply; remove it with: postern workspace discard %s",
            copy->name, buf_text(&words));
        return true;
    }
    log_line("your files are unchanged; the copy %s has %s", copy->name, buf_text(&summary));
    log_line("review it with: postern workspace diff %s", buf_text(&words));
    log_line("take it with:   postern workspace apply %s", buf_text(&words));
    return true;
}

void copying_release_held(struct copy **copy, bool has_run)
{
    if (!*copy || (*copy)->kind != COPY_HELD)
        return;
    if (!has_run)
        outer_tree_cancel(*copy);
    copy_close(TAKE(*copy));
}

void copying_finish(struct copy *copy, const struct settings *settings, bool was_users_job)
{
    struct error why;
    if (copy && !finish(copy, settings, was_users_job, &why))
        log_line("the copy %s is kept, but: %s", copy->name, why.text);
    copy_close(copy);
}
