#include "cli/run/pause.h"

#include "common/log.h"
#include "common/text.h"
#include "sandbox/freeze.h"

struct pause {
    struct pause_owner owner;
    struct freezer freezer;
    int init;
    bool is_paused; /* frozen until the user resumes it */
};

/* `key` is "reason", "error" or NULL. */
static void tell_broker(const struct pause *pause, const char *key, const char *text)
{
    AUTO_BUF struct buf escaped = {0};
    text_add_escaped(&escaped, span_of(text));
    json_auto_t *document = key ? json_pack("{ss}", key, buf_text(&escaped)) : json_object();
    AUTO_FREE char *json = mem_check(json_dumps(mem_check(document), JSON_COMPACT));
    supervisor_send(pause->owner.supervisor,
                    &(struct message){MESSAGE_FROZEN, .control.json = span_of(json)});
}

/* The sandbox is frozen, and stays so. */
static void begin_pause(struct pause *pause, const char *reason)
{
    pause->is_paused = true;
    sandbox_lend_terminal(pause->owner.sandbox, false);
    tell_broker(pause, reason ? "reason" : NULL, reason);
    log_line("the sandbox is frozen%s%s", reason ? ", because " : "", reason ?: "");
    log_line("`postern session resume %s` lets it go on, and Ctrl-C ends it", pause->owner.session);
}

static void freeze_for_operator(struct pause *pause)
{
    struct error err = {"the users back end cannot freeze them"};
    if (pause->is_paused)
        return;
    if (pause->owner.plan->has_own_users || !freezer_freeze(&pause->freezer, pause->init, &err))
        tell_broker(pause, "error", err.text);
    else
        begin_pause(pause, NULL);
}

static void resume(struct pause *pause)
{
    if (!pause->is_paused)
        return;
    pause->is_paused = false;
    sandbox_lend_terminal(pause->owner.sandbox, true);
    freezer_thaw(&pause->freezer);
}

void pause_hear(struct pause *pause, const json_t *news)
{
    const json_t *freeze = json_object_get(news, "freeze");
    if (!pause)
        return;
    if (json_object_get(news, "ended")) {
        log_line("the session has ended, and with it the frozen sandbox");
        pause->owner.on_failure(pause->owner.context);
    } else if (json_is_true(freeze)) {
        freeze_for_operator(pause);
    } else if (freeze) {
        resume(pause);
    }
}

struct pause *pause_new(const struct pause_owner *owner, struct error *err)
{
    (void)err;
    struct pause *pause = NEW(struct pause);
    *pause = (struct pause){*owner, .init = sandbox_init(owner->sandbox)};
    return pause;
}

bool pause_is_frozen(const struct pause *pause)
{
    return pause && pause->is_paused;
}

void pause_free(struct pause *pause)
{
    if (!pause)
        return;
    freezer_kill(&pause->freezer);
    mem_free(pause);
}
