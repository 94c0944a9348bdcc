/*
 * The readers of the audit log. A file that the verifier passes no longer passes once a byte of it
 * is changed, and none is closed without the key. The reader gives or counts every line.
 *
 * Input: 'r' and a file as it is; or a byte that picks the place to change, and for each record a
 * line "EVENT FIELDS", which the target links and signs.
 */
#include "audit/reader.h"
#include "audit/verifier.h"
#include "audit/window.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/state.h"
#include "tests/fuzz/fuzz.h"

#define CHAIN_NAME "19700101T000000000Z-fuzz"

static const struct chain_key private_key = {{1}};
static struct audit_trust trust;
static char *file_name;

STAND_IN(log_line);

void __wrap_log_line(const char *format, ...)
{
    (void)format;
}

static void check_line(struct span bytes)
{
    AUTO_EXACT struct span text = exact_copy(bytes);
    struct chain_line line;
    struct chain_seal seal;
    struct span instance;
    int64_t time, again;
    CHECK(!chain_parse_name(text, &time, &instance) || lies_within(instance, text));
    CHECK(!chain_parse_seal(text, CHAIN_NAME, &trust.key, &seal));
    if (!chain_parse_line(text, &line))
        return;
    CHECK(lies_within(line.event, line.body) && lies_within(line.hash, text));
    AUTO_BUF struct buf out = {0};
    if (clock_parse(line.time, &time) && time >= 0) {
        clock_format(&out, time);
        CHECK(clock_parse(buf_span(&out), &again) && again == time);
    }
}

static struct audit_finding verify(struct span bytes)
{
    AUTO_FREE char *path = mem_format("%s/%s", scratch_write(file_name, bytes), file_name);
    struct audit_finding finding = {0};
    audit_verify_file(&trust, path, &finding);
    return finding;
}

static void check_reader(struct span bytes)
{
    struct audit_reader *reader = audit_reader_new(scratch_write(file_name, bytes), NULL);
    struct audit_record record;
    struct error err;
    uint64_t records = 0;
    uint64_t lines = 0;
    CHECK(audit_reader_scan(reader, &err) && audit_reader_chains(reader) == 1);
    do {
        CHECK(audit_reader_next(reader, &record, &err));
        records += record.fields != NULL;
    } while (record.fields);
    for (; span_contains(bytes, '\n'); lines++)
        check_line(span_take_until(&bytes, '\n'));
    CHECK(records + audit_reader_damage(reader) == lines);
    audit_reader_free(reader);
}

static void make_chain(struct buf *out, struct span lines)
{
    struct chain_hash head = {0};
    /* A signature is slow to check. */
    for (int count = 0; lines.len && count < 6; count++) {
        struct span fields = span_take_until(&lines, '\n');
        AUTO_FREE char *event = span_dup(span_take_while(&fields, ascii_is_letter));
        AUTO_BUF struct buf line = {0};
        chain_begin_line(&line, event);
        buf_add(&line, fields);
        if (strcmp(event, "checkpoint") == 0)
            chain_sign_line(&line, &head, &private_key);
        chain_end_line(&line);
        chain_link_lines(&line, &head);
        buf_add(out, buf_span(&line));
    }
}

/* Going back, the window gives or counts every line, and a last one that has no newline too. */
static void check_window(struct span bytes)
{
    struct error err;
    struct audit_window *window = audit_window_open(scratch_write(file_name, bytes), NULL, &err);
    uint64_t records = 0;
    uint64_t lines = 0;
    CHECK(window);
    for (struct audit_window_line line; audit_window_older(window, &line);) {
        CHECK(!line.text.len || span_search(bytes, line.text) < bytes.len);
        records += line.text.len > 0;
    }
    for (; bytes.len; lines++)
        span_take_until(&bytes, '\n');
    CHECK(records + audit_window_gaps(window).lines == lines);
    audit_window_free(window);
}

void fuzz(struct span input)
{
    if (!file_name) {
        AUTO_FREE char *name = chain_name(0, "fuzz");
        file_name = chain_file_path(STATE_AUDIT, name, 1);
        trust.key = chain_public_key(&private_key);
    }
    unsigned place = take_byte(&input);
    AUTO_BUF struct buf log = {0};
    if (place == 'r')
        buf_add(&log, input);
    else
        make_chain(&log, input);
    check_reader(buf_span(&log));
    check_window(buf_span(&log));

    AUTO(audit_finding_free) struct audit_finding finding = verify(buf_span(&log));
    CHECK(place != 'r' || finding.state == AUDIT_FAULTY || finding.state == AUDIT_UNKNOWN);
    if (finding.state == AUDIT_FAULTY)
        return;
    buf_bytes(&log)[place * (buf_len(&log) - 1) / UINT8_MAX] ^= 1;
    AUTO(audit_finding_free) struct audit_finding changed = verify(buf_span(&log));
    CHECK(changed.state == AUDIT_FAULTY);
}
