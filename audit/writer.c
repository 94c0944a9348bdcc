#include "audit/writer.h"

#include <inttypes.h>
#include <signal.h>

#include "audit/chain.h"
#include "audit/journal.h"
#include "audit/retention.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "common/state.h"
#include "common/text.h"
#include "common/token.h"

/* With these, a record of a dozen fields stays far below CHAIN_LINE_MAX. */
#define TEXT_MAX (8 * KIB)
#define JSON_MAX (256 * KIB)

struct audit {
    struct audit_settings settings;
    struct journal *journal;
    struct retention *retention;
    struct buf queue;
    uint64_t queued;
    size_t record_start; /* in the queue */
    struct rate_limiter *payer;

    bool is_failing;
    struct error last_error; /* of the journal; it says why while `is_failing` */
    uint64_t lost;           /* records that no `lost` record has counted yet */
    int64_t lost_since;
};

struct audit *audit_open(const char *state, const char *instance, const char *policy,
                         struct error *err)
{
    /* A file size limit is then a failed write like any other. */
    signal(SIGXFSZ, SIG_IGN);

    AUTO_FREE struct audit *audit = NEW(struct audit);
    audit->settings = (struct audit_settings){AUDIT_DEFAULT_ROTATE, AUDIT_DEFAULT_KEEP};
    audit->journal = journal_open(state, instance, policy, &audit->settings, err);
    if (!audit->journal) {
        error_format_prefix(err, "cannot start the audit log");
        return NULL;
    }
    audit->retention = retention_new(state, audit->journal, policy);
    return TAKE(audit);
}

void audit_begin(struct audit *audit, const char *event)
{
    audit->record_start = buf_len(&audit->queue);
    chain_begin_line(&audit->queue, event);
}

static struct buf *add_key(struct audit *audit, const char *key)
{
    buf_add(&audit->queue, SPAN(",\""));
    buf_add(&audit->queue, span_of(key));
    buf_add(&audit->queue, SPAN("\":"));
    return &audit->queue;
}

void audit_span(struct audit *audit, const char *key, struct span value)
{
    struct buf *out = add_key(audit, key);
    text_add_json(out, span_head(value, TEXT_MAX));
    if (value.len > TEXT_MAX) {
        buf_truncate(out, buf_len(out) - 1);
        buf_printf(out, "...(%zu bytes)\"", value.len);
    }
}

void audit_text(struct audit *audit, const char *key, const char *value)
{
    if (value)
        audit_span(audit, key, span_of(value));
    else
        buf_add(add_key(audit, key), SPAN("null"));
}

void audit_number(struct audit *audit, const char *key, uint64_t value)
{
    /* Many readers of JSON refuse more than this. */
    buf_add_number(add_key(audit, key), MIN(value, (uint64_t)INT64_MAX));
}

void audit_bool(struct audit *audit, const char *key, bool value)
{
    buf_add(add_key(audit, key), value ? SPAN("true") : SPAN("false"));
}

void audit_time(struct audit *audit, const char *key, int64_t wall)
{
    struct buf *out = add_key(audit, key);
    buf_add_byte(out, '"');
    clock_format(out, wall);
    buf_add_byte(out, '"');
}

void audit_json_text(struct audit *audit, const char *key, struct span json)
{
    if (json.len <= JSON_MAX)
        buf_add(add_key(audit, key), json);
    else
        audit_span(audit, key, json);
}

void audit_json(struct audit *audit, const char *key, const json_t *value)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    audit_json_text(audit, key, span_of(text ?: "null"));
}

void audit_charge(struct audit *audit, struct rate_limiter *payer)
{
    audit->payer = payer;
}

void audit_end(struct audit *audit)
{
    chain_end_line(&audit->queue);
    audit->queued++;
    if (audit->payer)
        rate_limiter_spend(TAKE(audit->payer), buf_len(&audit->queue) - audit->record_start);
}

/* P6: the log itself says how many records it lacks, before any later record. */
static bool write_loss(struct audit *audit, struct error *err)
{
    if (audit->lost == 0)
        return true;
    AUTO_BUF struct buf line = {0};
    chain_begin_line(&line, "lost");
    buf_printf(&line, ",\"records\":%" PRIu64 ",\"since\":\"", audit->lost);
    clock_format(&line, audit->lost_since);
    buf_add_byte(&line, '"');
    chain_end_line(&line);
    TRY(journal_append(audit->journal, &line, err));
    audit->lost = 0;
    return true;
}

/* Logs only a change between failing and working, not each failed write. */
static bool update_health(struct audit *audit, bool written)
{
    if (!written && !audit->is_failing)
        log_line("%s; requests are refused until the audit log can be written%s",
                 audit->last_error.text,
                 journal_is_disk_full(audit->journal)
                     ? "; free some space, or set a lower audit.keep and reload"
                     : "");
    if (written && audit->is_failing)
        log_line("the audit log can be written again");
    audit->is_failing = !written;
    return written;
}

bool audit_flush(struct audit *audit)
{
    if (audit->queued == 0)
        return true;

    /* P4: a token in the log could be replayed. JSON escapes no character of a token, so one pass
     * masks them in every field. */
    token_mask(buf_bytes(&audit->queue), buf_len(&audit->queue));
    bool written = write_loss(audit, &audit->last_error) &&
                   journal_append(audit->journal, &audit->queue, &audit->last_error);
    if (!written) {
        /* P6: the caller refuses these requests, so their records are never written later. */
        if (audit->lost == 0)
            audit->lost_since = clock_wall();
        audit->lost += audit->queued;
    }
    buf_consume(&audit->queue, buf_len(&audit->queue));
    audit->queued = 0;
    return update_health(audit, written);
}

bool audit_write_now(struct audit *audit, struct buf *lines, struct error *err)
{
    token_mask(buf_bytes(lines), buf_len(lines));
    return update_health(audit, journal_append(audit->journal, lines, &audit->last_error)) ||
           FAIL(err, "%s", audit->last_error.text);
}

bool audit_write_chain(const char *state, struct buf *lines, struct error *err)
{
    static const struct audit_settings settings = {AUDIT_DEFAULT_ROTATE, AUDIT_DEFAULT_KEEP};
    char id[STATE_ID_LENGTH + 1];
    struct error seal_error;

    random_hex(id, STATE_ID_LENGTH);
    struct journal *journal = journal_open(state, id, NULL, &settings, err);
    TRY(journal);
    token_mask(buf_bytes(lines), buf_len(lines));
    bool is_written = journal_append(journal, lines, err);
    if (!journal_close(journal, &seal_error) && is_written)
        log_line("cannot seal the audit log: %s", seal_error.text);
    return is_written;
}

void audit_configure(struct audit *audit, const struct audit_settings *settings,
                     struct file_stamp stamp, bool owns_stdout)
{
    audit->settings = *settings;
    audit->settings.to_stdout &= owns_stdout;
    retention_configure(audit->retention, settings, stamp);
    /* Updates the health check at once: at the start, and after retention frees space. */
    if (audit->is_failing || journal_is_disk_full(audit->journal))
        audit_tick(audit);
}

void audit_tick(struct audit *audit)
{
    retention_tick(audit->retention);
    update_health(audit, journal_tick(audit->journal, &audit->last_error) &&
                             write_loss(audit, &audit->last_error));
}

const char *audit_failure(const struct audit *audit)
{
    return audit->is_failing ? audit->last_error.text : NULL;
}

void audit_close(struct audit *audit)
{
    if (!audit)
        return;
    if (!audit_flush(audit) || !write_loss(audit, &audit->last_error))
        log_line("%" PRIu64 " audit records were lost, and the log does not say so", audit->lost);
    retention_close(audit->retention);
    if (!journal_close(audit->journal, &audit->last_error))
        log_line("cannot seal the audit log: %s", audit->last_error.text);
    buf_free(&audit->queue);
    mem_free(audit);
}
