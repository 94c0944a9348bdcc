#include "cli/run/copying.h"

#include "common/log.h"
#include "common/text.h"
#include "sandbox/workspace/changes.h"
#include "sandbox/workspace/overlay.h"

/* What makes `postern workspace` find this copy. */
static void add_operands(struct buf *words, const struct copy *copy)
{
    struct error ignored;
    AUTO_FREE char *usual = state_find(NULL, &ignored);
    buf_add_text(words, copy->name);
    if (usual && strcmp(usual, copy->state) == 0)
        return;
    buf_add_text(words, " --state ");
    text_add_shell(words, span_of(copy->state));
}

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
    add_operands(&words, copy);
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
    struct error why;
    if (!*copy || (*copy)->kind != COPY_HELD)
        return;
    if (!has_run && !copy_discard(*copy, &why))
        log_line("warning: %s", why.text);
    copy_close(TAKE(*copy));
}

void copying_finish(struct copy *copy, const struct settings *settings, bool was_users_job)
{
    struct error why;
    if (copy && !finish(copy, settings, was_users_job, &why))
        log_line("the copy %s is kept, but: %s", copy->name, why.text);
    copy_close(copy);
}
