#include "audit/reader.h"

#include <errno.h>
#include <inttypes.h>

#include "audit/log_files.h"
#include "common/clock.h"
#include "common/json.h"
#include "common/log.h"
#include "common/state.h"
#include "common/table.h"

/* How far one chain has been read. */
struct chain_cursor {
    const struct audit_chain *chain; /* in the latest listing */
    uint64_t file;
    struct audit_lines lines;
    json_t *next; /* its earliest record that has not been returned */
    int64_t time; /* of `next` */
    bool stopped;
};

struct audit_reader {
    char *logs, *instance;
    struct audit_listing listing;
    struct table cursors; /* by the chain's name */

    /* A chain joins the merge only when the merge has reached its start. */
    size_t joined;
    struct chain_cursor **merging;
    size_t merging_count;

    json_t *current;
    uint64_t damage;
};

struct audit_reader *audit_reader_new(const char *state, const char *instance)
{
    struct audit_reader *reader = NEW(struct audit_reader);
    reader->logs = state_path(state, STATE_AUDIT);
    reader->instance = instance ? mem_strdup(instance) : NULL;
    return reader;
}

static void free_cursor(void *value)
{
    struct chain_cursor *cursor = value;
    audit_lines_free(&cursor->lines);
    json_decref(cursor->next);
    mem_free(cursor);
}

void audit_reader_free(struct audit_reader *reader)
{
    table_free(&reader->cursors, free_cursor);
    audit_listing_free(&reader->listing);
    json_decref(reader->current);
    mem_free(reader->merging);
    mem_free(reader->logs);
    mem_free(reader->instance);
    mem_free(reader);
}

bool audit_reader_scan(struct audit_reader *reader, struct error *err)
{
    audit_listing_free(&reader->listing);
    reader->joined = reader->merging_count = 0;
    TRY(audit_list(reader->logs, NULL, reader->instance, &reader->listing, err));
    mem_free(reader->merging);
    reader->merging = mem_array(reader->listing.count + 1, sizeof(struct chain_cursor *));
    return true;
}

bool audit_record_target(const json_t *record, struct target *target)
{
    struct error ignored;
    *target = (struct target){
        .method = span_of(json_text(record, "method")),
        .port = (uint16_t)json_integer_value(json_object_get(record, "port")),
        .path = span_of(json_text(record, "path")),
    };
    return scheme_parse(&target->scheme, span_of(json_text(record, "scheme"))) && target->port &&
           host_parse(&target->host, span_of(json_text(record, "host")), &ignored);
}

static void skip_damaged(struct audit_reader *reader, const struct chain_cursor *cursor,
                         uint64_t line)
{
    log_line("%s:%" PRIu64 ": this is not a whole record; run `postern audit verify`",
             cursor->lines.path, line);
    reader->damage++;
}

static void parse(struct audit_reader *reader, struct chain_cursor *cursor, struct span line)
{
    json_t *record = json_loadb(line.ptr, line.len, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
    struct span event = span_of(json_text(record, "event"));
    if (event.len == 0 || !clock_parse(span_of(json_text(record, "time")), &cursor->time)) {
        json_decref(record);
        skip_damaged(reader, cursor, cursor->lines.number);
        return;
    }
    cursor->next = record;
    cursor->stopped = span_equal(event, SPAN("checkpoint")) &&
                      span_equal(span_of(json_text(record, "reason")), SPAN("stop"));
}

/* The number of the chain's next file, or 0. */
static uint64_t next_file(const struct chain_cursor *cursor)
{
    for (size_t i = 0; i < cursor->chain->file_count; i++) {
        if (cursor->chain->files[i] > cursor->file)
            return cursor->chain->files[i];
    }
    return 0;
}

/* The listing is older than the read, so a file that has a successor in it is complete. */
static bool read_next(struct audit_reader *reader, struct chain_cursor *cursor, struct error *err)
{
    while (!cursor->next) {
        struct span line;
        struct error read_error; /* a file that retention has removed is no error */
        enum audit_read_result got =
            cursor->file ? audit_lines_next(&cursor->lines, &line, &read_error) : AUDIT_END;
        if (got == AUDIT_BROKEN && errno != ENOENT)
            return FAIL(err, "%s", read_error.text);
        if (got == AUDIT_LINE) {
            parse(reader, cursor, line);
            continue;
        }
        uint64_t file = next_file(cursor);
        if (!file)
            break;
        if (got == AUDIT_TORN)
            skip_damaged(reader, cursor, cursor->lines.number + 1);
        audit_lines_free(&cursor->lines);
        cursor->file = file;
        cursor->lines.path = chain_file_path(reader->logs, cursor->chain->name, file);
    }
    return true;
}

static bool join(struct audit_reader *reader, const struct audit_chain *chain, struct error *err)
{
    struct chain_cursor *cursor = table_get(&reader->cursors, span_of(chain->name));
    if (!cursor) {
        cursor = NEW(struct chain_cursor);
        table_put(&reader->cursors, span_of(chain->name), cursor);
    }
    cursor->chain = chain;
    TRY(cursor->stopped || read_next(reader, cursor, err));
    if (cursor->next)
        reader->merging[reader->merging_count++] = cursor;
    return true;
}

/* The entry of `merging` with the earliest record, or NULL. */
static struct chain_cursor **earliest(struct audit_reader *reader)
{
    struct chain_cursor **found = NULL;
    for (size_t i = 0; i < reader->merging_count; i++) {
        if (!found || reader->merging[i]->time < (*found)->time)
            found = &reader->merging[i];
    }
    return found;
}

bool audit_reader_next(struct audit_reader *reader, struct audit_record *record, struct error *err)
{
    json_decref(TAKE(reader->current));
    *record = (struct audit_record){0};

    struct chain_cursor **slot = earliest(reader);
    for (; reader->joined < reader->listing.count; slot = earliest(reader)) {
        const struct audit_chain *chain = &reader->listing.chains[reader->joined];
        if (slot && (*slot)->time < chain->started)
            break;
        reader->joined++;
        TRY(join(reader, chain, err));
    }
    if (!slot)
        return true;

    struct chain_cursor *cursor = *slot;
    reader->current = TAKE(cursor->next);
    *record = (struct audit_record){cursor->chain->instance, reader->current};
    TRY(read_next(reader, cursor, err));
    if (!cursor->next)
        *slot = reader->merging[--reader->merging_count];
    return true;
}

size_t audit_reader_chains(const struct audit_reader *reader)
{
    return reader->listing.count;
}

uint64_t audit_reader_damage(const struct audit_reader *reader)
{
    return reader->damage;
}
